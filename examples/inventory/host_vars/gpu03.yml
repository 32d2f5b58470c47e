# A host's list replaces its group's.
node_taints:
- {key: example.com/training, effect: NoSchedule}

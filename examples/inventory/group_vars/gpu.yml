node_taints:
- nvidia.com/gpu=true:NoSchedule

# Version 1 of a team's stored policy.
apiVersion: apps/v1
kind: ControllerRevision
metadata:
  name: taintkeeper-team-ml-7
  namespace: taintkeeper-system
  labels: {taintkeeper.io/team: ml}
  annotations: {taintkeeper.io/user: ann}
revision: 7
data:
  version: 1
  previous: 0123456789abcdef
  main: 99999999
  data:
    team.yaml: |
      apiVersion: taintkeeper.io/v1
      kind: TaintPolicy
      rules: [{name: training, allNodes: true, taints: "ml.example.com/training:NoSchedule"}]

# While a NodeMaintenance names a node, the node is fenced and labelled.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: maintenance
  source:
    apiVersion: nodemaintenance.medik8s.io/v1beta1
    kind: NodeMaintenance
    nodeNameFrom: spec.nodeName
  taints: ["example.com/fenced:NoSchedule"]
  labels: {example.com/maintenance: "true"}
  existing: Keep

# Each Node gets the taints of its Cluster API Machine, which is in a management cluster.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: machines
  source:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: Machine
    namespace: default
    selector: cluster.x-k8s.io/cluster-name=prod
    kubeconfigSecret: management-cluster
    providerIDFrom: spec.providerID
    taintsFrom: spec.taints

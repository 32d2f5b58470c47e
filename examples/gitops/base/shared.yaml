# Every cluster has these. Its own cluster.yaml says who is allowed, in the class "operated".
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
allow: {groups: [break-glass]}
classes:
  payments:
    taints: ["example.com/payments:NoSchedule"]
    protected: true
    toleratedBy: {namespaces: [payments], serviceAccounts: [monitoring/node-exporter]}
rules:
- name: gpu
  nodeSelector: pool=gpu
  class: operated
  taints: ["nvidia.com/gpu=true:NoSchedule"]

apiVersion: taintkeeper.io/v1
kind: TaintPolicyTest
cases:
- name: only west-operators and break-glass untaint a GPU node
  node: {metadata: {name: gpu-1, labels: {pool: gpu}}}
  taints: ["nvidia.com/gpu=true:NoSchedule"]
  remove:
  - {taint: nvidia.com/gpu, user: member, groups: [west-operators], allowed: true}
  - {taint: nvidia.com/gpu, user: on-call, groups: [break-glass], allowed: true}
  - {taint: nvidia.com/gpu, user: other, groups: [east-operators], allowed: false}
- name: payments nodes are not reserved yet
  node: {metadata: {name: pay-1, labels: {pool: payments}}}
  taints: []

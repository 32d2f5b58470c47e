apiVersion: taintkeeper.io/v1
kind: TaintPolicyTest
cases:
- name: only east-operators and break-glass untaint a GPU node
  node: {metadata: {name: gpu-1, labels: {pool: gpu}}}
  taints: ["nvidia.com/gpu=true:NoSchedule"]
  remove:
  - {taint: nvidia.com/gpu, user: member, groups: [east-operators], allowed: true}
  - {taint: nvidia.com/gpu, user: on-call, groups: [break-glass], allowed: true}
  - {taint: nvidia.com/gpu, user: other, groups: [developers], allowed: false}
- name: only payments and the node exporter run on payments nodes
  node: {metadata: {name: pay-1, labels: {pool: payments}}}
  taints: ["example.com/payments:NoSchedule"]
  tolerate:
  - {taint: example.com/payments, namespace: payments, allowed: true}
  - {taint: example.com/payments, namespace: monitoring, serviceAccount: node-exporter, allowed: true}
  - {taint: example.com/payments, namespace: shop, allowed: false}

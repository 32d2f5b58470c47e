apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: gpu
  nodeNames: [gpu01, gpu02]
  taints:
  - nvidia.com/gpu=true:NoSchedule
  existing: Adopt
- name: gpu03
  nodeNames: [gpu03]
  taints:
  - example.com/training:NoSchedule
  existing: Adopt
authoritative:
  nodeNames: [cp1, gpu01, gpu02, gpu03, web1, web2]

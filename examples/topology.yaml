apiVersion: taintkeeper.io/v1
kind: TaintPolicy
classes:
  standard/accelerated:
    taints:
    - nvidia.com/gpu=true:NoSchedule
rules:
- name: prod-gpu
  allNodes: true
  when: |-
    node.metadata.annotations[?'cluster.x-k8s.io/cluster-name'].orValue('') == 'prod' &&
    node.metadata.annotations[?'cluster.x-k8s.io/owner-kind'].orValue('') == 'MachineSet' &&
    node.metadata.annotations[?'cluster.x-k8s.io/owner-name'].orValue('').matches('^prod-gpu-[a-z0-9]{5}-([a-z0-9]{5}|[^-aeiou]{6,16}|[^-aeiou013]{6,10}-[^-aeiou]{5})$')
  class: standard/accelerated
  existing: Adopt
- name: prod-gpu-large
  allNodes: true
  when: |-
    node.metadata.annotations[?'cluster.x-k8s.io/cluster-name'].orValue('') == 'prod' &&
    node.metadata.annotations[?'cluster.x-k8s.io/owner-kind'].orValue('') == 'MachineSet' &&
    node.metadata.annotations[?'cluster.x-k8s.io/owner-name'].orValue('').matches('^prod-gpu-large-[a-z0-9]{5}-([a-z0-9]{5}|[^-aeiou]{6,16}|[^-aeiou013]{6,10}-[^-aeiou]{5})$')
  taints:
  - example.com/training:NoSchedule
  - {key: example.com/driver-pending, effect: NoSchedule, propagation: OnInitialization}
  existing: Adopt

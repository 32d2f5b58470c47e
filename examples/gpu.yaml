# GPU nodes are born tainted, and only platform admins may take the taint off.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
confirmAbove: 10%    # An edit that changes more nodes, or weakens protection, must be confirmed.
rules:
- name: gpu
  nodeSelector: pool=gpu
  taints: ["nvidia.com/gpu=true:NoSchedule"]
  protected: true
  allow: {groups: [platform-admins]}
  releaseFor: 4h

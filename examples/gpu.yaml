# GPU nodes are born tainted, and only platform admins may take the taint off.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: gpu
  nodeSelector: pool=gpu
  taints: ["nvidia.com/gpu=true:NoSchedule"]
  protected: true
  allow: {groups: [platform-admins]}
  releaseFor: 4h

# Keep pods off a new or rebooted GPU node until its driver is ready.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: gpu-agents
  nodeSelector: pool=gpu
  taints: ["example.com/starting:NoSchedule"]
  until:
    daemonSets: [kube-system/gpu-driver]
    when: "'nvidia.com/gpu' in node.status.allocatable"
    timeout: 15m
    again: OnReboot

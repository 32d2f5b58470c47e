# Keep pods off a new or rebooted GPU node until its driver is ready.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: gpu-agents
  nodeSelector: pool=gpu
  taints: ["example.com/starting:NoSchedule"]
  until:
    daemonSets: [kube-system/gpu-driver]
    # A kubelet keeps the key, with 0, when the device plugin has gone.
    when: "node.status.allocatable[?'nvidia.com/gpu'].orValue('0') != '0'"
    timeout: 15m
    again: OnReboot

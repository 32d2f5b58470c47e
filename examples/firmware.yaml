apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: firmware
  nodeSelector: rack=r12,firmware!=2.4
  taints: ["example.com/firmware:NoExecute"]
  maxUnavailable: 3

apiVersion: taintkeeper.io/v1
kind: TaintPolicy
classes:
  operated:
    protected: true
    allow: {groups: [east-operators]}
rules:
- name: payments
  nodeSelector: pool=payments
  class: payments

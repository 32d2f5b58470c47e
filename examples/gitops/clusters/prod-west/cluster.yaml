apiVersion: taintkeeper.io/v1
kind: TaintPolicy
classes:
  operated:
    protected: true
    allow: {groups: [west-operators]}
rules:
- name: payments
  nodeSelector: pool=payments
  class: payments
  mode: Warn # Take this line out once the audit trail shows no surprise.

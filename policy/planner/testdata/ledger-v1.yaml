# A node with a version 1 ledger, and the policy that it was written under.
# Every later release must read it. Never edit this file: add another.
policy: |
  rules:
  - {name: left, nodeSelector: 'pool=gpu,!spot', taints: 'left:NoSchedule', protected: true}
  - {name: released, allNodes: true, taints: 'released:NoSchedule', protected: true, allow: {users: ops}}
  - {name: overrode, allNodes: true, taints: 'overrode=new:NoSchedule', labels: {rack: r1}}
  - {name: adopted, allNodes: true, taints: 'adopted:NoSchedule', existing: Adopt}
  - {name: evicted, allNodes: true, taints: 'evicted:NoExecute'}
  - {name: dormant, allNodes: true, taints: 'dormant:NoSchedule', mode: Warn}
  - {name: once, allNodes: true, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}
  - {name: sourced, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node, taintsFrom: taints}, mode: Warn}
node:
  metadata:
    name: "n"
    uid: 0b5b3c1e-6f1d-4f0c-9d55-0d3c6a1f2e77
    resourceVersion: "50"
    labels: {pool: web, rack: r1}
    annotations:
      taintkeeper.io/ledger: '{"version":1,"node":"0b5b3c1e-6f1d-4f0c-9d55-0d3c6a1f2e77","revision":1,"taints":{"adopted:NoSchedule":{"rule":"adopted","origin":"adopted"},"dormant:NoSchedule":{"rule":"dormant","origin":"added","dormant":true},"evicted:NoExecute":{"rule":"evicted","origin":"added","evicted":true},"left:NoSchedule":{"rule":"left","origin":"added","matched":[{"pool":"gpu","spot":null}]},"once:NoSchedule":{"rule":"once","origin":"added","once":true},"overrode:NoSchedule":{"value":"new","rule":"overrode","origin":"overrode","previous":"old"},"released:NoSchedule":{"rule":"released","origin":"added","release":{"by":"ops","at":"2026-12-25T10:00:00Z","removed":true}},"sourced:NoSchedule":{"rule":"sourced","origin":"added","sourced":true,"dormant":true}},"labels":{"rack":{"value":"r1","rule":"overrode","origin":"overrode","previous":"r0"}}}'
      taintkeeper.io/protected: '["left:NoSchedule"]'
      taintkeeper.io/seal: made-under-a-key-that-is-long-gone
  spec:
    taints:
    - {key: adopted, effect: NoSchedule}
    - {key: dormant, effect: NoSchedule}
    - {key: evicted, effect: NoExecute}
    - {key: left, effect: NoSchedule}
    - {key: once, effect: NoSchedule}
    - {key: overrode, value: new, effect: NoSchedule}
    - {key: sourced, effect: NoSchedule}

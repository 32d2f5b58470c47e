# Nodes as commit bf1c19f stored them, each in a wait that began at 2030-01-01T00:00:00Z. Never edit this file.
nodes:
  clearAfter:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"uid","revision":1,"taints":{"sick:NoSchedule":{"rule":"sick","origin":"added","matched":[{"pool":"sick"}],"given":{"at":1893456000,"policy":"87617b71a54b671d"}}},"rules":{"65485be327c5.delay":{"rule":"sick","phase":"clearing","since":"2030-01-01T00:00:00Z"}}}'
        taintkeeper.io/seal: seal-4
      labels:
        pool: sick
      name: "n"
      resourceVersion: '5'
      uid: uid
    spec:
      taints:
      - effect: NoSchedule
        key: sick
  clearAfter, by a source:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"uid","revision":1,"taints":{"machine:NoSchedule":{"value":"1","rule":"machines","origin":"added","sourced":true,"given":{"at":1893456000,"by":"system:node:n","policy":"87617b71a54b671d","birth":true}}},"rules":{"bbc4f7cf6385.delay":{"rule":"machines","phase":"clearing","since":"2030-01-01T00:00:00Z"}}}'
        taintkeeper.io/seal: seal-2
      name: "n"
      resourceVersion: '3'
      uid: uid
    spec:
      taints:
      - effect: NoSchedule
        key: machine
        value: '1'
  drain:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"uid","revision":1,"taints":{"evict:NoSchedule":{"rule":"retire","origin":"added","given":{"at":1893456000,"policy":"87617b71a54b671d"}}},"labels":{"retired":{"value":"true","rule":"retire","origin":"added"}},"rules":{"602cb26b23a8.drain":{"rule":"retire","phase":"draining","since":"2030-01-01T00:00:00Z"}}}'
        taintkeeper.io/seal: seal-3
      labels:
        pool: old
        retired: 'true'
      name: "n"
      resourceVersion: '4'
      uid: uid
    spec:
      taints:
      - effect: NoSchedule
        key: evict
  for:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"n","born":1893456000,"revision":1,"rules":{"65485be327c5.delay":{"rule":"sick","phase":"starting","since":"2030-01-01T00:00:00Z"}}}'
        taintkeeper.io/seal: seal-1
      labels:
        pool: sick
      name: "n"
      resourceVersion: '2'
      uid: uid
    status:
      phase: Sick
  for, by a source:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"n","born":1893456000,"revision":1,"rules":{"00686d823aae.delay":{"rule":"hosts","phase":"starting","since":"2030-01-01T00:00:00Z"}}}'
        taintkeeper.io/seal: seal-1
      name: "n"
      resourceVersion: '2'
      uid: uid
    spec:
      providerID: metal://n
  for, by two rules that are alike:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"n","born":1893456000,"revision":1,"rules":{"219914b1595b.delay":{"rule":"twin","phase":"starting","since":"2030-01-01T00:00:00Z"},"82f15c7d1b7f.delay":{"rule":"other-twin","phase":"starting","since":"2030-01-01T00:00:00Z"}}}'
        taintkeeper.io/seal: seal-1
      labels:
        pool: twins
      name: "n"
      resourceVersion: '2'
      uid: uid
  timed release:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"uid","revision":1,"taints":{"gpu:NoSchedule":{"rule":"gpu","origin":"added","matched":[{"pool":"locked"}],"release":{"by":"ops","at":"2030-01-01T00:00:00Z","until":"2030-01-01T00:10:00Z","reason":"INC-1","removed":true}}}}'
        taintkeeper.io/seal: seal-2
      labels:
        pool: locked
      name: "n"
      resourceVersion: '3'
      uid: uid
  timed taint:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"uid","revision":1,"taints":{"dimm:NoSchedule":{"timer":{"by":"dev","at":"2030-01-01T00:00:00Z","until":"2030-01-01T00:10:00Z","reason":"INC-1","groups":["system:masters"]}}}}'
        taintkeeper.io/seal: seal-2
      name: "n"
      resourceVersion: '3'
      uid: uid
    spec:
      taints:
      - effect: NoSchedule
        key: dimm
  until:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"n","born":1893456000,"revision":1,"taints":{"also:PreferNoSchedule":{"value":"1","rule":"agents","origin":"added","matched":[{"legacy":null,"pool":"gpu"}],"once":true,"until":true,"given":{"at":1893456000,"by":"system:node:n","policy":"87617b71a54b671d","birth":true}},"starting:NoSchedule":{"rule":"agents","origin":"added","matched":[{"legacy":null,"pool":"gpu"}],"once":true,"until":true,"given":{"at":1893456000,"by":"system:node:n","policy":"87617b71a54b671d","birth":true}}},"rules":{"9c02ae5848ed.until":{"rule":"agents","phase":"waiting","since":"2030-01-01T00:00:00Z","bootID":"1","trusted":"v1 Ub62RHRyNt4"}}}'
        taintkeeper.io/protected: '["also:PreferNoSchedule","starting:NoSchedule"]'
        taintkeeper.io/seal: seal-1
      labels:
        pool: gpu
      name: "n"
      resourceVersion: '2'
      uid: uid
    spec:
      taints:
      - effect: PreferNoSchedule
        key: also
        value: '1'
      - effect: NoSchedule
        key: starting
    status:
      nodeInfo:
        bootID: '1'
  until, after a reboot:
    metadata:
      annotations:
        taintkeeper.io/ledger: '{"version":2,"node":"uid","revision":1,"taints":{"also:PreferNoSchedule":{"value":"1","rule":"agents","origin":"added","matched":[{"legacy":null,"pool":"gpu"}],"once":true,"until":true,"given":{"at":1893456000,"policy":"87617b71a54b671d"}},"starting:NoSchedule":{"rule":"agents","origin":"added","matched":[{"legacy":null,"pool":"gpu"}],"once":true,"until":true,"given":{"at":1893456000,"policy":"87617b71a54b671d"}}},"rules":{"9c02ae5848ed.until":{"rule":"agents","phase":"waiting","since":"2030-01-01T00:00:00Z","bootID":"2","afterReboot":true,"pods":["a"],"trusted":"v1 Ub62RHRyNt4"}}}'
        taintkeeper.io/protected: '["also:PreferNoSchedule","starting:NoSchedule"]'
        taintkeeper.io/seal: seal-4
      labels:
        pool: gpu
      name: "n"
      resourceVersion: '5'
      uid: uid
    spec:
      taints:
      - effect: PreferNoSchedule
        key: also
        value: '1'
      - effect: NoSchedule
        key: starting
    status:
      nodeInfo:
        bootID: '2'
policy: |
  rules:
  - name: sick
    nodeSelector: pool=sick
    when: node.status.phase == 'Sick'
    taints: [sick:NoSchedule]
    for: 10m
    clearAfter: 10m
  - name: agents
    nodeSelector: pool in (gpu, tpu), !legacy
    nodeNames: [n, 'gpu-*']
    taints: [starting:NoSchedule, also=1:PreferNoSchedule]
    protected: true
    until: {daemonSets: sys/driver, timeout: 10m, onTimeout: Remove, again: OnReboot}
  - name: retire
    nodeSelector: pool=old
    taints: [evict:NoExecute]
    labels: {retired: 'true'}
    drain: {timeout: 10m}
  - name: machines
    source:
      apiVersion: x/v1
      kind: M
      namespace: machines
      selector: managed=true
      kubeconfigSecret: {name: management, key: config}
      nodeNameFrom: node
      taintsFrom: taints
      labelsFrom: labels
    clearAfter: 10m
  - name: hosts
    source: {apiVersion: x/v1, kind: H, providerIDFrom: id}
    taints: [host:NoSchedule]
    for: 10m
  - {name: twin, nodeSelector: pool=twins, when: 'true', taints: [twin:NoSchedule], for: 10m}
  - {name: other-twin, nodeSelector: pool=twins, when: 'true', taints: [twin:NoSchedule], for: 20m}
  - {name: gpu, nodeSelector: pool=locked, taints: [gpu=true:NoSchedule], protected: true, allow: {groups: [ops]}}

# taintkeeper test -f examples/gpu.yaml examples/agents.yaml examples/conditions.yaml examples/retire.yaml examples/roles.yaml examples/tests/cases.yaml
apiVersion: taintkeeper.io/v1
kind: TaintPolicyTest
cases:
- name: a GPU node waits for its driver, and only platform admins untaint it
  node: {metadata: {name: gpu-1, labels: {pool: gpu}}}
  after: 1h
  taints: ["nvidia.com/gpu=true:NoSchedule", "example.com/starting:NoSchedule"]
  remove:
  - {taint: nvidia.com/gpu, user: dev, allowed: false}
  - {taint: nvidia.com/gpu, user: ops, groups: [platform-admins], allowed: true}
- name: it takes pods once the driver is ready
  node: {metadata: {name: gpu-1, labels: {pool: gpu}}, status: {allocatable: {nvidia.com/gpu: 8}}}
  ready: [kube-system/gpu-driver]
  taints: ["nvidia.com/gpu=true:NoSchedule"]
- name: a short problem is ridden out
  node: &deadlocked {metadata: {name: web-1}, status: {conditions: [{type: KernelDeadlock, status: "True"}]}}
  after: 1m
  taints: []
- name: a lasting one is not
  node: *deadlocked
  after: 2m
  taints: ["example.com/unhealthy:NoSchedule"]
- name: the old pool takes no pods
  node: {metadata: {name: old-1, labels: {pool: old}}}
  taints: ["example.com/retired:NoExecute"]

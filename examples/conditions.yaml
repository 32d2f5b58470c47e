# Stop scheduling onto a node that node-problem-detector reports as broken.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: node-problems
  allNodes: true
  when: node.status.conditions.exists(c, c.type in ['KernelDeadlock', 'ReadonlyFilesystem'] && c.status == 'True')
  for: 2m
  clearAfter: 10m
  maxNodes: 20%
  taints: ["example.com/unhealthy:NoSchedule"]

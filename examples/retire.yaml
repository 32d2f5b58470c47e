# Empty a pool without breaking a disruption budget.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: retire-old-pool
  nodeSelector: pool=old
  taints: ["example.com/retired:NoExecute"]
  maxEvictingNodes: 12    # the size of the pool
  drain: {timeout: 1h}    # closes the whole pool first, so that no pod moves twice

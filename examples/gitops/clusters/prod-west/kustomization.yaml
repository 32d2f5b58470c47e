namespace: taintkeeper-system
resources: [../../base]
configMapGenerator:
- name: taintkeeper-policy
  behavior: merge
  files: [cluster.yaml]
  options:
    disableNameSuffixHash: true
    # For a risky edit, put here the hash that the pull request's comment gives for this cluster.
    annotations: {taintkeeper.io/confirm: ""}

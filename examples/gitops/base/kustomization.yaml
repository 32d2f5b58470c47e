namespace: taintkeeper-system
resources: [wait.yaml]
images:
- {name: taintkeeper, newName: registry.example.com/platform/taintkeeper, newTag: v0.1.0}
configMapGenerator:
- name: taintkeeper-policy
  files: [shared.yaml]
  options: {disableNameSuffixHash: true}

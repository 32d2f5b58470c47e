# Only the payments team's pods run on the PCI pool.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: pci
  description: Cardholder data. Ask the payments team before you change this.
  nodeSelector: node-restriction.kubernetes.io/pool=pci
  taints: ["example.com/pci:NoSchedule", "example.com/pci:NoExecute"]
  protected: true
  allow: {groups: [platform-admins]}
  toleratedBy: {namespaces: [payments, "pci-*"], namespaceSelector: team=payments}

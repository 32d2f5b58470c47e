# Generated from deploy/chart by "make manifests". Do not edit. It needs Kubernetes 1.36 or later.
---
# Source: taintkeeper/templates/birth.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: taintkeeper-birth
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  policyName: taintkeeper-birth
  # taintkeeper writes the policy, so the binding is what keeps it to new nodes.
  matchResources:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE], scope: Cluster}

{{- $served := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicyBinding" }}
{{- if and (include "taintkeeper.birthEnabled" .) (or $served (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version)) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-birth") }}
spec:
  policyName: taintkeeper-birth
  # taintkeeper writes the policy, so the binding is what keeps it to new nodes.
  matchResources:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE], scope: Cluster}
{{- end }}

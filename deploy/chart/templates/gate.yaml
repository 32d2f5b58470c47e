{{- if .Values.gate.enabled }}
{{- $selector := .Values.gate.nodeSelector | default dict }}
{{- if and $selector (not (hasKey $selector "matchLabels")) (not (hasKey $selector "matchExpressions")) }}
{{- $selector = dict "matchLabels" $selector }}
{{- end }}
{{- /* The replicas write the policy itself, so an upgrade cannot empty it, and Argo CD has nothing to undo. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-gate") }}
spec:
  policyName: taintkeeper-gate
  validationActions: [Deny]
  # taintkeeper writes the policy, so the binding is what keeps it to nodes.
  matchResources:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {{ toJson $selector }}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: Cluster}
{{- end }}

{{- /* The requests that a policy is for. Takes (list $ WARNS). */}}
{{- define "taintkeeper.tolerators" -}}
{{- $ := first . }}{{ $warns := last . -}}
matchPolicy: Equivalent
objectSelector: {}
namespaceSelector:
  matchExpressions:
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ $.Release.Namespace | quote }}]}
resourceRules:
- {apiGroups: [""], apiVersions: [v1], resources: [pods{{ if $warns }}, replicationcontrollers{{ end }}], operations: [CREATE, UPDATE], scope: Namespaced}
{{- if $warns }}
- {apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: Namespaced}
- {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE], scope: Namespaced}
{{- end }}
{{- end }}

{{- if (.Values.tolerationPolicy).enabled }}
{{- /* The replicas write the policies themselves, and only while some rule has toleratedBy. */}}
{{- range $name, $warns := dict "taintkeeper" false "taintkeeper-warnings" true }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "taintkeeper.clusterMetadata" (list $ $name) }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ ternary "Warn" "Deny" $warns }}]
  # taintkeeper writes the policy, so the binding is what keeps it to these requests.
  matchResources:
    {{- include "taintkeeper.tolerators" (list $ $warns) | nindent 4 }}
{{- end }}
{{- end }}

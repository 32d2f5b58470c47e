{{- if .Values.gate.enabled }}
{{- $apiVersion := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $apiVersion = printf "admissionregistration.k8s.io/%s" . }}
{{- end }}
{{- end }}
{{- if not $apiVersion }}
{{- fail "gate.enabled needs MutatingAdmissionPolicy, which this cluster does not serve. Turn that API on, or leave the gate off and start kubelets with --register-with-taints=taintkeeper.io/pending:NoSchedule. With helm template, pass --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy (or v1beta1)." }}
{{- end }}
{{- $selector := .Values.gate.nodeSelector }}
{{- if and $selector (not (hasKey $selector "matchLabels")) (not (hasKey $selector "matchExpressions")) }}
{{- $selector = dict "matchLabels" $selector }}
{{- end }}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: taintkeeper-gate
  labels:
    {{- include "taintkeeper.labels" . | nindent 4 }}
spec:
  # A fault here must not stop nodes from registering.
  failurePolicy: Ignore
  # A second run would put back the taint that the webhook has just taken off.
  reinvocationPolicy: Never
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {{ toJson $selector }}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE], scope: Cluster}
  matchConditions:
  # The same key and effect twice would make the Node invalid.
  - name: not-yet-gated
    expression: >-
      !object.spec.?taints.orValue([]).exists(t, t.key == 'taintkeeper.io/pending' && t.effect == 'NoSchedule')
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        has(object.spec.taints) ?
        [JSONPatch{op: 'add', path: '/spec/taints/-', value: {'key': 'taintkeeper.io/pending', 'effect': 'NoSchedule'}}] :
        [JSONPatch{op: 'add', path: '/spec/taints', value: [{'key': 'taintkeeper.io/pending', 'effect': 'NoSchedule'}]}]
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: taintkeeper-gate
  labels:
    {{- include "taintkeeper.labels" . | nindent 4 }}
spec:
  policyName: taintkeeper-gate
{{- end }}

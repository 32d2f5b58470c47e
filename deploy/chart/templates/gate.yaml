{{- if .Values.gate.enabled }}
{{- $selector := .Values.gate.nodeSelector | default dict }}
{{- if and $selector (not (hasKey $selector "matchLabels")) (not (hasKey $selector "matchExpressions")) }}
{{- $selector = dict "matchLabels" $selector }}
{{- end }}
{{- /* The leader writes the validations, which are not rendered, so Helm and Argo CD have nothing to undo. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-gate") }}
spec:
  # A fault here must not keep nodes closed.
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: Cluster}
  matchConditions:
  # One condition, because the API server evaluates all of them for every write.
  - name: opens-a-node-that-has-no-ledger
    expression: |-
      {{ include "taintkeeper.hasBirthTaint" "oldObject" }} &&
      !{{ include "taintkeeper.hasBirthTaint" "object" }} &&
      {{- if .Values.lock.exemptGroups }}
      !{{ include "taintkeeper.exempt" . }} &&
      {{- end }}
      !{{ include "taintkeeper.crowded" . | indent 6 | trim }} &&
      !{{ include "taintkeeper.hasOwnLedger" . | indent 6 | trim }}
  variables:
  - name: labels
    expression: object.metadata.?labels.orValue({})
  # CEL has no clock, so the kubelet's last heartbeat stands in for one.
  - name: timedOut
    expression: |-
      oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True' &&
        type(dyn(c).?lastHeartbeatTime.orValue(null)) == string && type(dyn(c).?lastTransitionTime.orValue(null)) == string &&
        timestamp(c.lastHeartbeatTime) - timestamp(c.lastTransitionTime) >= duration({{ .Values.gate.timeout | default "5m" | toJson }}))
  # A policy must have this or a validation. It records nothing.
  auditAnnotations:
  - {key: none, valueExpression: "null"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-gate") }}
spec:
  policyName: taintkeeper-gate
  validationActions: [Deny]
  # taintkeeper may write the policy, so the binding is what keeps it to nodes.
  matchResources:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {{ toJson $selector }}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: Cluster}
{{- end }}

{{- /* Takes (list NEW OLD FIELD...), and tests that two objects differ in no other fields than those. */}}
{{- define "taintkeeper.sameBut" -}}
{{- $new := index . 0 }}{{ $old := index . 1 }}{{ $free := slice . 2 | toJson -}}
{{ $new }}.all(f, f in {{ $free }} || f in {{ $old }} && {{ $new }}[f] == {{ $old }}[f]) && {{ $old }}.all(f, f in {{ $free }} || f in {{ $new }})
{{- end -}}

# RBAC cannot limit a patch to some fields. Without this, whoever took over
# a replica could point its webhooks at any resource, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-confine") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups: [admissionregistration.k8s.io]
      apiVersions: [v1]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
      resourceNames: [taintkeeper]
      operations: [UPDATE]
      scope: Cluster
  matchConditions:
  - name: by-taintkeeper
    expression: request.userInfo.?username.orValue('') == {{ printf "system:serviceaccount:%s:taintkeeper" .Release.Namespace | toJson }}
  {{- /* No CEL variables, since those can crash an API server before Kubernetes 1.36. */}}
  {{- $now := "dyn(object).?webhooks.orValue([])" }}
  {{- $before := "dyn(oldObject).?webhooks.orValue([])" }}
  validations:
  - message: taintkeeper may change only the caBundle and the paths of its webhooks
    reason: Forbidden
    expression: |-
      {{ include "taintkeeper.sameBut" (list "dyn(object.metadata)" "dyn(oldObject.metadata)" "managedFields" "generation" "resourceVersion") }} &&
      {{ $now }}.map(hook, hook.name) == {{ $before }}.map(hook, hook.name) &&
      {{ $now }}.all(new, {{ $before }}.all(old, new.name != old.name ||
        {{ include "taintkeeper.sameBut" (list "new" "old" "clientConfig") }} &&
        {{ include "taintkeeper.sameBut" (list "new.clientConfig" "old.clientConfig" "caBundle" "service") }} &&
        has(new.clientConfig.service) == has(old.clientConfig.service) && (!has(new.clientConfig.service) ||
        {{ include "taintkeeper.sameBut" (list "new.clientConfig.service" "old.clientConfig.service" "path") }})))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-confine") }}
spec:
  policyName: taintkeeper-confine
  validationActions: [Deny]
---
# Nor can RBAC limit a write to some names. A DaemonSet in this namespace rolls back to its ControllerRevisions.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-confine-teams") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], resources: [controllerrevisions], operations: [CREATE, DELETE], scope: Namespaced}
  matchConditions:
  - name: by-taintkeeper
    expression: request.userInfo.?username.orValue('') == {{ printf "system:serviceaccount:%s:taintkeeper" .Release.Namespace | toJson }}
  validations:
  - message: taintkeeper may write only the ControllerRevisions of its policies
    reason: Forbidden
    expression: |-
      request.name.matches('^taintkeeper-(policy|team-.+)-[0-9]+$') && (object == null ||
        object.metadata.?ownerReferences.orValue([]).size() == 0 &&
        object.metadata.?labels.orValue({}).all(label, label == 'taintkeeper.io/team'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-confine-teams") }}
spec:
  policyName: taintkeeper-confine-teams
  validationActions: [Deny]

{{- define "taintkeeper.configurationMetadata" -}}
{{- /* Gardener would make the lock fail open, and AKS would rewrite the entries' selectors. */}}
{{- $labels := dict "remediation.webhook.shoot.gardener.cloud/exclude" "true" }}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- if .Values.certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/taintkeeper" .Release.Namespace) }}
{{- end -}}
metadata:
  name: taintkeeper
  labels:
    {{- merge (include "taintkeeper.labels" . | fromYaml) .Values.webhook.labels $labels | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict) .Values.webhook.annotations $annotations | toYaml | nindent 4 }}
{{- end }}

{{- /*
Takes (list $ NAME FAILURE_POLICY). No caBundle is rendered: whoever manages the
certificates owns that field. Nor is the path, which is a secret that the replicas write.
Defaults inside atomic lists are written out,
so that what is stored equals what is rendered.
*/}}
{{- define "taintkeeper.entry" -}}
{{- $ := index . 0 -}}
- name: {{ index . 1 }}.taintkeeper.io
  clientConfig:
    service:
      name: taintkeeper
      namespace: {{ $.Release.Namespace | quote }}
      port: {{ $.Values.webhook.port }}
  failurePolicy: {{ index . 2 }}
  timeoutSeconds: 2
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
{{- end -}}

apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "taintkeeper.configurationMetadata" . }}
webhooks:
{{- /* Creates have an entry of their own because evaluating any matchCondition costs nearly as much as a call. */}}
{{ include "taintkeeper.entry" (list . "create" "Ignore") }}
  # A later webhook may give the node the labels that select it, or replace its taints.
  reinvocationPolicy: IfNeeded
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE], scope: Cluster}
{{ include "taintkeeper.entry" (list . "update" "Ignore") }}
  reinvocationPolicy: Never
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: Cluster}
  matchConditions:
  # NodeRestriction refuses a kubelet's update if a webhook changes its taints.
  - name: not-a-node-identity
    expression: >-
      !(request.userInfo.?username.orValue('').startsWith('system:node:') &&
      'system:nodes' in request.userInfo.?groups.orValue([]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "taintkeeper.configurationMetadata" . }}
webhooks:
# The only entry that fails closed. It sees no write but those that would shed protection.
{{ include "taintkeeper.entry" (list . "lock" "Fail") }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE], scope: Cluster}
  matchConditions:
  - name: changes-the-ledger-or-a-restricted-taint
    expression: |-
      {{- include "taintkeeper.locked" . | nindent 6 }}
  - name: not-our-own-handled-touch
    expression: |-
      !({{ include "taintkeeper.ownHandledTouch" . | indent 6 | trim }})
  {{- if .Values.lock.exemptGroups }}
  - name: not-exempt
    expression: |-
      !{{ include "taintkeeper.exempt" . }}
  {{- end }}
# Every other change to taints, which the policy may protect before the ledger does.
{{ include "taintkeeper.entry" (list . "validate" "Ignore") }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes{{ if .Values.lock.exemptGroups }}, nodes/status{{ end }}], operations: [UPDATE], scope: Cluster}
  matchConditions:
  - name: not-for-the-lock
    expression: |-
      {{- if .Values.lock.exemptGroups }}
      ({{ include "taintkeeper.locked" . | indent 6 | trim }}) ?
      {{ include "taintkeeper.exempt" . }} :
      {{ include "taintkeeper.changesTaints" . }}
      {{- else }}
      {{ include "taintkeeper.changesTaints" . }} && !(
      {{- include "taintkeeper.locked" . | nindent 6 }})
      {{- end }}
{{ include "taintkeeper.entry" (list . "policy" "Ignore") }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
  matchConditions:
  # A name that only comes near it, as kustomize's do, gets a warning.
  - name: the-policy
    expression: "(request.operation == 'DELETE' ? oldObject : object).metadata.name.contains('taintkeeper-policy')"
{{ include "taintkeeper.entry" (list . "team" "Ignore") }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list .Release.Namespace "kube-system" "kube-node-lease" | uniq | toJson }}}
  matchConditions:
  - name: a-policy
    expression: "(request.operation == 'DELETE' ? oldObject : object).metadata.name.contains('taintkeeper-policy')"

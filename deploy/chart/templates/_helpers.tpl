{{/* Objects are named taintkeeper whatever the release is: a cluster can hold only one installation. */}}

{{- define "taintkeeper.labels" -}}
app.kubernetes.io/name: taintkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "taintkeeper.selector" -}}
app.kubernetes.io/name: taintkeeper
app.kubernetes.io/component: webhook
{{- end }}

{{/* The metadata of a namespaced object. Takes (list $ NAME) and, after those, any further labels. */}}
{{- define "taintkeeper.metadata" -}}
{{- $ := index . 0 -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "taintkeeper.labels" $ | nindent 4 }}
    {{- range slice . 2 }}{{ with . }}
    {{- toYaml . | nindent 4 }}
    {{- end }}{{ end }}
{{- end }}

{{/* What the replicas and the backfill Jobs have in common. */}}
{{- define "taintkeeper.pod" -}}
serviceAccountName: taintkeeper
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- range $field, $value := dict "imagePullSecrets" .Values.imagePullSecrets "securityContext" .Values.podSecurityContext "nodeSelector" .Values.nodeSelector "affinity" .Values.affinity "tolerations" .Values.tolerations }}
{{- with $value }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "taintkeeper.container" -}}
name: taintkeeper
{{- with .Values.image }}
image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion | toString)) (not (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- with .Values.goMemoryLimit }}
env:
- {name: GOMEMLIMIT, value: {{ . }}}
{{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{- define "taintkeeper.paceArgs" -}}
- --namespace={{ .Release.Namespace }}
- --concurrency={{ .Values.backfill.concurrency }}
- --qps={{ .Values.backfill.qps }}
{{- end }}

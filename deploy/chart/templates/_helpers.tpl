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

{{/* The metadata of an object that has no namespace. Takes (list $ NAME). */}}
{{- define "taintkeeper.clusterMetadata" -}}
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "taintkeeper.labels" (index . 0) | nindent 4 }}
{{- end }}

{{/* Is not empty unless the value is false. An upgrade with --reuse-values may leave it unset. */}}
{{- define "taintkeeper.birthEnabled" -}}
{{ if ne (toString (.Values.birthPolicy).enabled) "false" }}true{{ end }}
{{- end }}

{{/* What the replicas and the backfill Jobs have in common. */}}
{{- define "taintkeeper.pod" -}}
serviceAccountName: taintkeeper
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- $tolerations := concat (.Values.tolerations | default list) (.Values.extraTolerations | default list) }}
{{- range $field, $value := dict "imagePullSecrets" .Values.imagePullSecrets "securityContext" .Values.podSecurityContext "nodeSelector" .Values.nodeSelector "tolerations" $tolerations }}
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
env:
- {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
- {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
{{- with .Values.goMemoryLimit }}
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

{{/*
Spreads the replicas. Zones are left to an anti-affinity because the scheduler
ignores all spread constraints on a node that lacks the label of one of them.
matchLabelKeys keeps the pods that an upgrade is replacing out of the count.
*/}}
{{- define "taintkeeper.spread" -}}
{{- $replicas := dict "matchLabels" (include "taintkeeper.selector" . | fromYaml) }}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $constraints := .Values.topologySpreadConstraints }}
{{- if not $constraints }}
{{- $constraints = list (dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" $replicas "matchLabelKeys" (list "pod-template-hash")) }}
{{- if not (hasKey $affinity "podAntiAffinity") }}
{{- $zones := dict "topologyKey" "topology.kubernetes.io/zone" "labelSelector" $replicas }}
{{- if semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version }}
{{- $_ := set $zones "matchLabelKeys" (list "pod-template-hash") }}
{{- end }}
{{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $zones))) }}
{{- end }}
{{- end }}
{{- dict "affinity" $affinity "topologySpreadConstraints" $constraints | toYaml }}
{{- end }}

{{- define "taintkeeper.readSources" -}}
{{- range .Values.rbac.sources }}
- apiGroups: {{ toJson .apiGroups }}
  resources: {{ toJson .resources }}
  verbs: [get, list, watch]
{{- end }}
{{- end }}

{{- define "taintkeeper.listWorkloads" -}}
# To say which pods, disruption budgets and DaemonSets a policy would affect.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list]
{{- end }}

{{- define "taintkeeper.readAgents" -}}
# To see what a rule's until waits for.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [list, watch]
{{- end }}

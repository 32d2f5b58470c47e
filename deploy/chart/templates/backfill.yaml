{{- define "taintkeeper.job" -}}
backoffLimit: 6
# Exit status 3 means that nodes are held, which no retry changes.
podFailurePolicy:
  rules:
  - action: FailJob
    onExitCodes: {containerName: taintkeeper, operator: In, values: [3]}
template:
  metadata:
    labels:
      {{- merge (dict "app.kubernetes.io/component" "backfill") (include "taintkeeper.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 6 }}
  spec:
    restartPolicy: Never
    {{- include "taintkeeper.pod" . | nindent 4 }}
    containers:
    - {{ include "taintkeeper.container" . | indent 6 | trim }}
      args:
      - backfill
      {{- include "taintkeeper.paceArgs" . | nindent 6 }}
{{- end }}

{{- if .Values.backfill.job.enabled }}
apiVersion: batch/v1
kind: Job
{{ include "taintkeeper.metadata" (list . "taintkeeper-backfill") }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "taintkeeper.job" . | nindent 2 }}
{{- end }}
{{- if .Values.backfill.cronJob.enabled }}
---
apiVersion: batch/v1
kind: CronJob
{{ include "taintkeeper.metadata" (list . "taintkeeper-backfill") }}
spec:
  schedule: {{ .Values.backfill.cronJob.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      {{- include "taintkeeper.job" . | nindent 6 }}
{{- end }}

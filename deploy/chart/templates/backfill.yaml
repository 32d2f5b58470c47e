{{/* Takes (list $) and, after that, any further flags. */}}
{{- define "taintkeeper.job" -}}
{{- $flags := rest . }}
{{- with first . -}}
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
    {{- with .Values.affinity }}
    affinity:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    containers:
    - {{ include "taintkeeper.container" . | indent 6 | trim }}
      args:
      - backfill
      {{- include "taintkeeper.paceArgs" . | nindent 6 }}
      {{- range $flags }}
      - {{ . }}
      {{- end }}
{{- end }}
{{- end }}

{{- if .Values.backfill.job.enabled }}
apiVersion: batch/v1
kind: Job
{{ include "taintkeeper.metadata" (list . "taintkeeper-backfill") }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    helm.sh/hook-output-log-policy: hook-failed
spec:
  # Uninstalling does not remove a hook. This does, if Helm was interrupted before it could.
  ttlSecondsAfterFinished: 600
  {{- /* A hook that failed on a paused policy would make --rollback-on-failure undo the pause. */}}
  {{- include "taintkeeper.job" (list . "--allow-held") | nindent 2 }}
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
      {{- include "taintkeeper.job" (list .) | nindent 6 }}
{{- end }}

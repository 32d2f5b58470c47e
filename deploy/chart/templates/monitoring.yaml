{{- with .Values.metrics.serviceMonitor }}{{ if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "taintkeeper.metadata" (list $ "taintkeeper" .labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: taintkeeper
  endpoints:
  - port: metrics
    interval: {{ .interval }}
{{- end }}{{ end }}
{{- with .Values.metrics.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "taintkeeper.metadata" (list $ "taintkeeper" .labels) }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.metrics.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "taintkeeper.metadata" (list $ "taintkeeper-dashboard" .labels) }}
data:
  taintkeeper.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}{{ end }}

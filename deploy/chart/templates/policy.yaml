{{- with .Values.policy }}
apiVersion: v1
kind: ConfigMap
{{ include "taintkeeper.metadata" (list $ "taintkeeper-policy") }}
  {{- with $.Values.policyConfirm }}
  annotations:
    taintkeeper.io/confirm: {{ . | quote }}
  {{- end }}
data:
  {{- if kindIs "string" . }}
  {{- dict "policy.yaml" . | toYaml | nindent 2 }}
  {{- else }}
  {{- dict "policy.yaml" (merge (deepCopy .) (dict "apiVersion" "taintkeeper.io/v1" "kind" "TaintPolicy") | toYaml) | toYaml | nindent 2 }}
  {{- end }}
{{- end }}

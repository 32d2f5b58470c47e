apiVersion: v1
kind: Service
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
spec:
  selector:
    {{- include "taintkeeper.selector" . | nindent 4 }}
  ports:
  {{- range $name := list "webhook" "metrics" }}
  - name: {{ $name }}
    port: {{ (index $.Values $name).port }}
    targetPort: {{ $name }}
    protocol: TCP
  {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
# Only ingress is limited: where the API server and any source's cluster are is not known here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
spec:
  podSelector:
    matchLabels:
      {{- include "taintkeeper.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  {{- range $name := list "webhook" "metrics" "health" }}
  - ports:
    - {port: {{ (index $.Values $name).port }}, protocol: TCP}
    {{- with index $.Values.networkPolicy (printf "%sFrom" $name) }}
    from:
      {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}

apiVersion: apps/v1
kind: Deployment
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- /* On the host's network a further replica may find no node with its ports free. */}}
      maxSurge: {{ ternary 0 1 .Values.hostNetwork }}
      maxUnavailable: {{ ternary 1 0 .Values.hostNetwork }}
  selector:
    matchLabels:
      {{- include "taintkeeper.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "taintkeeper.selector" . | fromYaml) (include "taintkeeper.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "taintkeeper.pod" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "taintkeeper.spread" . | nindent 6 }}
      containers:
      - {{ include "taintkeeper.container" . | indent 8 | trim }}
        args:
        - serve
        {{- include "taintkeeper.paceArgs" . | nindent 8 }}
        - --backfill={{ .Values.backfill.continuous }}
        - --webhook-address=:{{ .Values.webhook.port }}
        - --health-address=:{{ .Values.health.port }}
        - --metrics-address=:{{ .Values.metrics.port }}
        {{- if .Values.certManager.enabled }}
        - --cert-manager
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ . | quote }}
        {{- end }}
        ports:
        {{- range $name := list "webhook" "health" "metrics" }}
        - name: {{ $name }}
          containerPort: {{ (index $.Values $name).port }}
          {{- if $.Values.hostNetwork }}
          hostPort: {{ (index $.Values $name).port }}
          {{- end }}
          protocol: TCP
        {{- end }}
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 10
          timeoutSeconds: 5
        {{- with .Values.extraVolumeMounts }}
        volumeMounts:
          {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 6 }}
      {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "taintkeeper.selector" . | nindent 6 }}
{{- end }}
{{- if hasPrefix "system-" (.Values.priorityClassName | default "") }}
---
# Outside kube-system, GKE admits pods of this class only where a quota covers it. The number limits nothing in practice.
apiVersion: v1
kind: ResourceQuota
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
spec:
  hard:
    pods: "500"
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}

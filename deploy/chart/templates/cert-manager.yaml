{{- if .Values.certManager.enabled }}
{{- if not .Values.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "taintkeeper.metadata" (list . "taintkeeper-selfsigned") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "taintkeeper.metadata" (list . "taintkeeper-ca") }}
spec:
  isCA: true
  commonName: taintkeeper-ca
  secretName: taintkeeper-ca
  duration: 87600h
  renewBefore: 8760h
  privateKey:
    algorithm: ECDSA
    # With the same key, a renewed CA still vouches for the leaf that is being served.
    rotationPolicy: Never
  issuerRef: {name: taintkeeper-selfsigned, kind: Issuer, group: cert-manager.io}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "taintkeeper.metadata" (list . "taintkeeper-ca") }}
spec:
  ca:
    secretName: taintkeeper-ca
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
spec:
  secretName: taintkeeper-tls
  dnsNames:
  - taintkeeper.{{ .Release.Namespace }}.svc
  usages: [digital signature, server auth]
  duration: {{ .Values.certManager.duration }}
  {{- with .Values.certManager.renewBefore }}
  renewBefore: {{ . }}
  {{- end }}
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    {{- .Values.certManager.issuerRef | default (dict "name" "taintkeeper-ca" "kind" "Issuer" "group" "cert-manager.io") | toYaml | nindent 4 }}
{{- end }}

{{- define "taintkeeper.binding" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 }}
subjects:
- kind: ServiceAccount
  name: taintkeeper
  namespace: {{ (index . 0).Release.Namespace | quote }}
{{- end -}}

{{- /*
Takes (list ENABLED RESOURCE NAMES). A policy that is turned off can only be deleted. With a name, create
covers server-side apply only. The replicas cannot write the bindings, which keep each policy to its requests.
*/}}
{{- define "taintkeeper.keepsPolicies" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [{{ index . 1 }}]
  resourceNames: [{{ index . 2 }}]
  verbs: [get, list, watch, delete{{ if first . }}, create, patch, update{{ end }}]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{- $birth := not (empty (include "taintkeeper.birthEnabled" .)) }}
{{- $gate := not (empty .Values.gate.enabled) }}
{{- $tolerations := not (empty (.Values.tolerationPolicy).enabled) }}
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper") }}
  annotations:
    # The replicas generate their admission policies by these values. This object owns those policies, so they go when it does.
    taintkeeper.io/admission-policies: {{ dict "birth" $birth "gate" $gate "tolerations" $tolerations "gateTimeout" (.Values.gate.timeout | default "5m") "exemptGroups" (.Values.lock.exemptGroups | default list) | toJson | quote }}
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
# To keep the secret paths, and the CA that the API server trusts. confine.yaml rules out any other change.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [taintkeeper]
  verbs: [get, list, watch, patch]
# The teams' policies.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [taintkeeper-policy]
  verbs: [get, list, watch]
# A Karpenter NodePool's taints are Karpenter's.
- apiGroups: [karpenter.sh]
  resources: [nodepools]
  verbs: [list, watch]
{{- include "taintkeeper.readSources" . }}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [taintkeeper]
  verbs: [get, list, watch]
# To count the nodes that the gate holds.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicybindings]
  resourceNames: [taintkeeper-gate]
  verbs: [get]
{{- include "taintkeeper.keepsPolicies" (list $birth "mutatingadmissionpolicies" "taintkeeper-birth") }}
{{- include "taintkeeper.keepsPolicies" (list $gate "validatingadmissionpolicies" "taintkeeper-gate") }}
{{- include "taintkeeper.keepsPolicies" (list $tolerations "validatingadmissionpolicies" "taintkeeper, taintkeeper-warnings") }}
{{- if $tolerations }}
# A RuntimeClass adds tolerations to a pod.
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list]
{{- end }}
{{- if .Values.rbac.until }}
{{ include "taintkeeper.readAgents" . }}
{{- end }}
{{- if .Values.rbac.drain }}
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
{{- end }}
{{- if .Values.rbac.preview }}
{{ include "taintkeeper.listWorkloads" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper") }}
{{ include "taintkeeper.binding" (list . "ClusterRole" "taintkeeper") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [taintkeeper-policy]
  verbs: [get, list, watch]
# To warn of a policy that would leave these pods no node, and to know how many are wanted.
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [taintkeeper]
  verbs: [get, list, watch]
# With a name, create covers server-side apply only, which is how these are made.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [taintkeeper-status]
  verbs: [get, list, watch, create, patch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [taintkeeper-journal]
  verbs: [get, create, patch, update]
# Earlier releases kept the history there.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [taintkeeper-history]
  verbs: [get, list, watch, delete]
# The policies in force. confine.yaml limits the writes by name.
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [list, watch, create, delete]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [taintkeeper-certs]
  verbs: [get, list, watch, create, patch, update]
{{- with .Values.rbac.kubeconfigSecrets }}
# For a source's kubeconfigSecret.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: {{ toJson . }}
  verbs: [get]
{{- end }}
{{- if .Values.certManager.enabled }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [taintkeeper-tls]
  verbs: [get, list, watch]
- apiGroups: [cert-manager.io]
  resources: [certificates]
  resourceNames: [taintkeeper]
  verbs: [get]
{{- end }}
# Leader election makes its Lease with a plain create, which cannot be limited by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [taintkeeper, taintkeeper-eviction, taintkeeper-places, taintkeeper-heartbeat]
  verbs: [get, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "taintkeeper.metadata" (list . "taintkeeper") }}
{{ include "taintkeeper.binding" (list . "Role" "taintkeeper") }}
---
# Events about Nodes must be in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintkeeper-events
  namespace: default
  labels:
    {{- include "taintkeeper.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintkeeper-events
  namespace: default
  labels:
    {{- include "taintkeeper.labels" . | nindent 4 }}
{{ include "taintkeeper.binding" (list . "Role" "taintkeeper-events") }}

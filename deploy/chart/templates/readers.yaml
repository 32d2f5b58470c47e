{{- /* What every command reads, in the cluster and in taintkeeper's namespace. */}}
{{- define "taintkeeper.readCluster" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [karpenter.sh]
  resources: [nodepools]
  verbs: [list]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list]
# Not the webhook configurations: whoever reads their secret paths can forge audit records.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings, mutatingadmissionpolicies, mutatingadmissionpolicybindings]
  resourceNames: [taintkeeper, taintkeeper-gate, taintkeeper-birth]
  verbs: [get]
# It says which of those are turned on.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [taintkeeper]
  verbs: [get]
{{- end }}

{{- define "taintkeeper.readOwn" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [taintkeeper-policy, taintkeeper-status, taintkeeper-history, taintkeeper-journal]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [taintkeeper]
  verbs: [get]
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [taintkeeper, taintkeeper-heartbeat]
  verbs: [get]
{{- end -}}

# For the members of teams. They see the nodes and the policies in force, but no pod or workload.
# Nothing is bound to these two. Bind both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-member") }}
rules:
{{ include "taintkeeper.readCluster" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "taintkeeper.metadata" (list . "taintkeeper-member") }}
rules:
{{ include "taintkeeper.readOwn" . }}
---
# For people who may only look: status, nodes, explain, plan, get, history and audit.
# Nothing is bound to these two. Bind both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "taintkeeper.clusterMetadata" (list . "taintkeeper-viewer") }}
rules:
{{ include "taintkeeper.readCluster" . }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
# The teams' policies.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [taintkeeper-policy]
  verbs: [get, list]
{{ include "taintkeeper.listWorkloads" . }}
# To explain a workload, and to find those that toleratedBy would refuse.
- apiGroups: [""]
  resources: [replicationcontrollers]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [list]
- apiGroups: [batch]
  resources: [jobs, cronjobs]
  verbs: [list]
{{- if .Values.rbac.until }}
{{ include "taintkeeper.readAgents" . }}
{{- end }}
{{- include "taintkeeper.readSources" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "taintkeeper.metadata" (list . "taintkeeper-viewer") }}
rules:
{{ include "taintkeeper.readOwn" . }}
- apiGroups: [""]
  resources: [pods, pods/log]
  verbs: [get, list]

# Argo CD runs this Job after it has stored the policy, and starts no later wave until the Job has succeeded.
apiVersion: batch/v1
kind: Job
metadata:
  name: taintkeeper-wait
  annotations:
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    argocd.argoproj.io/sync-wave: "1"
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: taintkeeper-wait
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # If every node has a taint, tolerate it here as you do in the chart's extraTolerations.
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      - {key: CriticalAddonsOnly, operator: Exists}
      nodeSelector: {kubernetes.io/os: linux}
      containers:
      - name: wait
        image: taintkeeper
        args: [status, --wait, --timeout=30m]
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: taintkeeper-wait}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: taintkeeper-wait}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintkeeper-member}
subjects: [{kind: ServiceAccount, name: taintkeeper-wait, namespace: taintkeeper-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: taintkeeper-wait}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintkeeper-member}
subjects: [{kind: ServiceAccount, name: taintkeeper-wait, namespace: taintkeeper-system}]

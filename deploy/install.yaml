# Generated from deploy/chart by "make manifests". Do not edit. Apply namespace.yaml first.
---
# Source: taintkeeper/templates/deployment.yaml
# Outside kube-system, GKE admits pods of this class only where a quota covers it. The number limits nothing in practice.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: taintkeeper
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  hard:
    pods: "500"
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: ["system-cluster-critical"]}

---
# Source: taintkeeper/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: taintkeeper
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: taintkeeper
      app.kubernetes.io/component: webhook
---
# Source: taintkeeper/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: taintkeeper
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
---
# Source: taintkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintkeeper
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
  annotations:
    # The replicas generate their admission policies by these values. This object owns those policies, so they go when it does.
    taintkeeper.io/admission-policies: "{\"birth\":true,\"exemptGroups\":[],\"gate\":true,\"gateTimeout\":\"5m\",\"tolerations\":true}"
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
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [taintkeeper]
  verbs: [get, list, watch]
# To count the nodes that the gate holds.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicybindings]
  resourceNames: [taintkeeper-gate]
  verbs: [get]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingadmissionpolicies]
  resourceNames: [taintkeeper-birth]
  verbs: [get, list, watch, delete, create, patch, update]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies]
  resourceNames: [taintkeeper-gate]
  verbs: [get, list, watch, delete, create, patch, update]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies]
  resourceNames: [taintkeeper, taintkeeper-warnings]
  verbs: [get, list, watch, delete, create, patch, update]
# A RuntimeClass adds tolerations to a pod.
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list]
# To see what a rule's until waits for.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
# To say which pods, disruption budgets and DaemonSets a policy would affect.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list]
---
# Source: taintkeeper/templates/readers.yaml
# For the members of teams. They see the nodes and the policies in force, but no pod or workload.
# Nothing is bound to these two. Bind both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintkeeper-member
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
rules:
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
---
# Source: taintkeeper/templates/readers.yaml
# For people who may only look: status, nodes, explain, plan, get, history and audit.
# Nothing is bound to these two. Bind both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintkeeper-viewer
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
rules:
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
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
# The teams' policies.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [taintkeeper-policy]
  verbs: [get, list]
# To say which pods, disruption budgets and DaemonSets a policy would affect.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list]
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
# To see what a rule's until waits for.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [list, watch]
---
# Source: taintkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: taintkeeper
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: taintkeeper
subjects:
- kind: ServiceAccount
  name: taintkeeper
  namespace: "taintkeeper-system"
---
# Source: taintkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintkeeper
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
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
# Leader election makes its Lease with a plain create, which cannot be limited by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [taintkeeper, taintkeeper-eviction, taintkeeper-places, taintkeeper-heartbeat]
  verbs: [get, patch, update]
---
# Source: taintkeeper/templates/rbac.yaml
# Events about Nodes must be in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintkeeper-events
  namespace: default
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
---
# Source: taintkeeper/templates/readers.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintkeeper-member
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
rules:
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
---
# Source: taintkeeper/templates/readers.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintkeeper-viewer
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
rules:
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
- apiGroups: [""]
  resources: [pods, pods/log]
  verbs: [get, list]

---
# Source: taintkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintkeeper
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: taintkeeper
subjects:
- kind: ServiceAccount
  name: taintkeeper
  namespace: "taintkeeper-system"
---
# Source: taintkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintkeeper-events
  namespace: default
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: taintkeeper-events
subjects:
- kind: ServiceAccount
  name: taintkeeper
  namespace: "taintkeeper-system"

---
# Source: taintkeeper/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: taintkeeper
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  selector:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/component: webhook
  ports:
  - name: webhook
    port: 9443
    targetPort: webhook
    protocol: TCP
  - name: metrics
    port: 8080
    targetPort: metrics
    protocol: TCP

---
# Source: taintkeeper/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taintkeeper
  namespace: "taintkeeper-system"
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: taintkeeper
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/instance: taintkeeper
        app.kubernetes.io/name: taintkeeper
        app.kubernetes.io/version: v0.1.0
    spec:
      serviceAccountName: taintkeeper
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - effect: NoExecute
          key: node.kubernetes.io/not-ready
          operator: Exists
          tolerationSeconds: 60
        - effect: NoExecute
          key: node.kubernetes.io/unreachable
          operator: Exists
          tolerationSeconds: 60
        - key: node-role.kubernetes.io/control-plane
          operator: Exists
        - key: node-role.kubernetes.io/master
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - key: node.cloudprovider.kubernetes.io/uninitialized
          operator: Exists
        - key: node.cluster.x-k8s.io/uninitialized
          operator: Exists
        - key: karpenter.sh/unregistered
          operator: Exists
        - key: taintkeeper.io/pending
          operator: Exists
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: webhook
                  app.kubernetes.io/name: taintkeeper
              topologyKey: topology.kubernetes.io/zone
            weight: 100
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: webhook
            app.kubernetes.io/name: taintkeeper
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      containers:
      - name: taintkeeper
        image: "taintkeeper:v0.1.0"
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
        - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
        - {name: GOMEMLIMIT, value: 190MiB}
        resources:
          limits:
            memory: 256Mi
          requests:
            cpu: 100m
            memory: 128Mi
        args:
        - serve
        - --namespace=taintkeeper-system
        - --concurrency=8
        - --qps=0
        - --backfill=true
        - --webhook-address=:9443
        - --health-address=:8081
        - --metrics-address=:8080
        ports:
        - name: webhook
          containerPort: 9443
          protocol: TCP
        - name: health
          containerPort: 8081
          protocol: TCP
        - name: metrics
          containerPort: 8080
          protocol: TCP
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 10
          timeoutSeconds: 5
---
# Source: taintkeeper/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: taintkeeper
  labels:
    app.kubernetes.io/instance: taintkeeper
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/version: v0.1.0
    remediation.webhook.shoot.gardener.cloud/exclude: "true"
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
- name: create.taintkeeper.io
  clientConfig:
    service:
      name: taintkeeper
      namespace: "taintkeeper-system"
      port: 9443
  failurePolicy: Ignore
  timeoutSeconds: 2
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
  # A later webhook may give the node the labels that select it, or replace its taints.
  reinvocationPolicy: IfNeeded
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE], scope: Cluster}
- name: update.taintkeeper.io
  clientConfig:
    service:
      name: taintkeeper
      namespace: "taintkeeper-system"
      port: 9443
  failurePolicy: Ignore
  timeoutSeconds: 2
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
  reinvocationPolicy: Never
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: Cluster}
  matchConditions:
  # NodeRestriction refuses a kubelet's update if a webhook changes its taints.
  - name: not-a-node-identity
    expression: >-
      !(request.userInfo.?username.orValue('').startsWith('system:node:') &&
      'system:nodes' in request.userInfo.?groups.orValue([]))
---
# Source: taintkeeper/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: taintkeeper
  labels:
    app.kubernetes.io/instance: taintkeeper
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/version: v0.1.0
    remediation.webhook.shoot.gardener.cloud/exclude: "true"
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
# The only entry that fails closed. It sees no write but those that would shed protection.
- name: lock.taintkeeper.io
  clientConfig:
    service:
      name: taintkeeper
      namespace: "taintkeeper-system"
      port: 9443
  failurePolicy: Fail
  timeoutSeconds: 2
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE], scope: Cluster}
  matchConditions:
  - name: changes-the-ledger-or-a-restricted-taint
    expression: |-
      ['taintkeeper.io/ledger', 'taintkeeper.io/protected', 'taintkeeper.io/guarded', 'taintkeeper.io/seal'].exists(key,
        object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]) ||
      object.metadata.?annotations[?'taintkeeper.io/touch'].hasValue() &&
        object.metadata.annotations[?'taintkeeper.io/touch'] != oldObject.metadata.?annotations[?'taintkeeper.io/touch'] ||
      object.metadata.?labels != oldObject.metadata.?labels &&
      [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})].exists(all,
        size(all) > 2000 || all.map(key, size(string(key)) + size(bytes(string(all[key])))).sum() > 196608) ||
      (oldObject.metadata.?annotations[?'taintkeeper.io/protected'].orValue('') != '' && has(oldObject.spec.taints) &&
      object.spec.?taints.orValue([]) != oldObject.spec.?taints.orValue([]) && (
        size(oldObject.spec.taints) * (size(oldObject.metadata.annotations['taintkeeper.io/protected']) / 10 +
          40 * size(object.spec.?taints.orValue([])) + 100) >
          ('taintkeeper.io/guarded' in oldObject.metadata.annotations ? 500000 : 900000) ||
        oldObject.spec.taints.exists(old,
          !object.spec.?taints.orValue([]).exists(new,
            new.key == old.key && new.effect == old.effect && new.?value.orValue('') == old.?value.orValue('')) &&
          oldObject.metadata.annotations['taintkeeper.io/protected'].indexOf('"' + old.key + ':' + old.effect + '"') >= 0)) ||
      oldObject.metadata.?annotations[?'taintkeeper.io/guarded'].hasValue() && has(object.spec.taints) &&
      object.spec.?taints.orValue([]) != oldObject.spec.?taints.orValue([]) && (
        size(object.spec.taints) > 60 || size(oldObject.spec.?taints.orValue([])) > 60 ||
        [object.spec.taints.filter(new, !oldObject.spec.?taints.orValue([]).exists(old,
          new.key == old.key && new.effect == old.effect && new.?value.orValue('') == old.?value.orValue('')))
        ].exists(added, size(added) > 8 ||
          [string(oldObject.metadata.annotations['taintkeeper.io/guarded'])].map(text,
            size(text) <= 1024 && text.matches('^[A-Za-z0-9._/:*,-]+$') ? text : '*:*'
          ).exists(patterns, added.exists(t,
            !t.key.matches('^(node[.]kubernetes[.]io/not-ready|node[.]kubernetes[.]io/unreachable|node[.]kubernetes[.]io/unschedulable|node[.]kubernetes[.]io/memory-pressure|node[.]kubernetes[.]io/disk-pressure|node[.]kubernetes[.]io/pid-pressure|node[.]kubernetes[.]io/network-unavailable|node[.]cloudprovider[.]kubernetes[.]io/uninitialized|node[.]cloudprovider[.]kubernetes[.]io/shutdown|node[.]cluster[.]x-k8s[.]io/uninitialized|node[.]cluster[.]x-k8s[.]io/outdated-revision|ToBeDeletedByClusterAutoscaler|DeletionCandidateOfClusterAutoscaler|karpenter[.]sh/.*|taintkeeper[.]io/.*)$') && (
              [t.key + ':' + t.effect, t.key + ':*'].exists(exact, (',' + patterns + ',').indexOf(',' + exact + ',') >= 0) ||
              !t.key.matches('^(kubernetes[.]io/.*|.*[.]kubernetes[.]io/.*|k8s[.]io/.*|.*[.]k8s[.]io/.*|x-k8s[.]io/.*|.*[.]x-k8s[.]io/.*|node[.]cilium[.]io/agent-not-ready|cni[.]istio[.]io/not-ready|agent[.]datadoghq[.]com/not-ready|skyhook[.]nvidia[.]com|nodewright[.]nvidia[.]com|eks[.]amazonaws[.]com/.*|.*[.]eks[.]amazonaws[.]com/.*|ebs[.]csi[.]aws[.]com/agent-not-ready|efs[.]csi[.]aws[.]com/agent-not-ready|aws-node-termination-handler/.*|NodeWithImpairedVolumes|sagemaker[.]amazonaws[.]com/.*|.*/agent-not-ready|gke[.]io/.*|.*[.]gke[.]io/.*|cloud[.]google[.]com/.*|kubernetes[.]azure[.]com/.*|.*[.]kubernetes[.]azure[.]com/.*|CriticalAddonsOnly|node-role[.]eks-local[.]amazonaws[.]com/control-plane|virtual-kubelet[.]io/provider|virtual-node[.]liqo[.]io/not-allowed|storage[.]dell[.]com/.*|.*[.]storage[.]dell[.]com/.*|drbd[.]linbit[.]com/.*|storage[.]dell[.]com|.*[.]storage[.]dell[.]com|weave[.]works/kured-node-reboot|medik8s[.]io/.*|remediation[.]medik8s[.]io/.*|kubevirt[.]io/drain|UpdateInProgress|node[.]gardener[.]cloud/.*|node[.]machine[.]sapcloud[.]io/.*|deployment[.]machine[.]sapcloud[.]io/.*|nidhogg[.]uswitch[.]com/.*)$') &&
              (t.key + ':' + t.effect).matches('^(' + patterns.replace('.', '[.]').replace('*', '.*').replace(',', '|') + ')$'))))))) &&
      [[object.spec.?taints.orValue([]), oldObject.spec.?taints.orValue([])]].exists(both,
        size(both[0]) + size(both[1]) > 10000 || [both.map(all, all.filter(t,
          !(t.key in ["node.kubernetes.io/not-ready","node.kubernetes.io/unreachable","node.kubernetes.io/unschedulable","node.kubernetes.io/memory-pressure","node.kubernetes.io/disk-pressure","node.kubernetes.io/pid-pressure","node.kubernetes.io/network-unavailable","node.cloudprovider.kubernetes.io/uninitialized","node.cloudprovider.kubernetes.io/shutdown","node.cluster.x-k8s.io/uninitialized","node.cluster.x-k8s.io/outdated-revision","ToBeDeletedByClusterAutoscaler","DeletionCandidateOfClusterAutoscaler"]) && !t.key.startsWith("karpenter.sh/") && !t.key.startsWith("taintkeeper.io/")))].exists(rest, rest[0] != rest[1]))
  - name: not-our-own-handled-touch
    expression: |-
      !(request.userInfo.?username.orValue('') == "system:serviceaccount:taintkeeper-system:taintkeeper" &&
      !object.metadata.?annotations[?'taintkeeper.io/touch'].hasValue() &&
      object.metadata.?annotations[?'taintkeeper.io/seal'].hasValue() &&
      object.metadata.annotations[?'taintkeeper.io/seal'] != oldObject.metadata.?annotations[?'taintkeeper.io/seal'] && !(
      oldObject.metadata.?annotations[?'taintkeeper.io/protected'].orValue('') != '' && has(oldObject.spec.taints) &&
      object.spec.?taints.orValue([]) != oldObject.spec.?taints.orValue([]) && (
        size(oldObject.spec.taints) * (size(oldObject.metadata.annotations['taintkeeper.io/protected']) / 10 +
          40 * size(object.spec.?taints.orValue([])) + 100) >
          ('taintkeeper.io/guarded' in oldObject.metadata.annotations ? 500000 : 900000) ||
        oldObject.spec.taints.exists(old,
          !object.spec.?taints.orValue([]).exists(new,
            new.key == old.key && new.effect == old.effect && new.?value.orValue('') == old.?value.orValue('')) &&
          oldObject.metadata.annotations['taintkeeper.io/protected'].indexOf('"' + old.key + ':' + old.effect + '"') >= 0))))
# Every other change to taints, which the policy may protect before the ledger does.
- name: validate.taintkeeper.io
  clientConfig:
    service:
      name: taintkeeper
      namespace: "taintkeeper-system"
      port: 9443
  failurePolicy: Ignore
  timeoutSeconds: 2
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: Cluster}
  matchConditions:
  - name: not-for-the-lock
    expression: |-
      object.spec.?taints.orValue([]) != oldObject.spec.?taints.orValue([]) && !(
      ['taintkeeper.io/ledger', 'taintkeeper.io/protected', 'taintkeeper.io/guarded', 'taintkeeper.io/seal'].exists(key,
        object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]) ||
      object.metadata.?annotations[?'taintkeeper.io/touch'].hasValue() &&
        object.metadata.annotations[?'taintkeeper.io/touch'] != oldObject.metadata.?annotations[?'taintkeeper.io/touch'] ||
      object.metadata.?labels != oldObject.metadata.?labels &&
      [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})].exists(all,
        size(all) > 2000 || all.map(key, size(string(key)) + size(bytes(string(all[key])))).sum() > 196608) ||
      (oldObject.metadata.?annotations[?'taintkeeper.io/protected'].orValue('') != '' && has(oldObject.spec.taints) &&
      object.spec.?taints.orValue([]) != oldObject.spec.?taints.orValue([]) && (
        size(oldObject.spec.taints) * (size(oldObject.metadata.annotations['taintkeeper.io/protected']) / 10 +
          40 * size(object.spec.?taints.orValue([])) + 100) >
          ('taintkeeper.io/guarded' in oldObject.metadata.annotations ? 500000 : 900000) ||
        oldObject.spec.taints.exists(old,
          !object.spec.?taints.orValue([]).exists(new,
            new.key == old.key && new.effect == old.effect && new.?value.orValue('') == old.?value.orValue('')) &&
          oldObject.metadata.annotations['taintkeeper.io/protected'].indexOf('"' + old.key + ':' + old.effect + '"') >= 0)) ||
      oldObject.metadata.?annotations[?'taintkeeper.io/guarded'].hasValue() && has(object.spec.taints) &&
      object.spec.?taints.orValue([]) != oldObject.spec.?taints.orValue([]) && (
        size(object.spec.taints) > 60 || size(oldObject.spec.?taints.orValue([])) > 60 ||
        [object.spec.taints.filter(new, !oldObject.spec.?taints.orValue([]).exists(old,
          new.key == old.key && new.effect == old.effect && new.?value.orValue('') == old.?value.orValue('')))
        ].exists(added, size(added) > 8 ||
          [string(oldObject.metadata.annotations['taintkeeper.io/guarded'])].map(text,
            size(text) <= 1024 && text.matches('^[A-Za-z0-9._/:*,-]+$') ? text : '*:*'
          ).exists(patterns, added.exists(t,
            !t.key.matches('^(node[.]kubernetes[.]io/not-ready|node[.]kubernetes[.]io/unreachable|node[.]kubernetes[.]io/unschedulable|node[.]kubernetes[.]io/memory-pressure|node[.]kubernetes[.]io/disk-pressure|node[.]kubernetes[.]io/pid-pressure|node[.]kubernetes[.]io/network-unavailable|node[.]cloudprovider[.]kubernetes[.]io/uninitialized|node[.]cloudprovider[.]kubernetes[.]io/shutdown|node[.]cluster[.]x-k8s[.]io/uninitialized|node[.]cluster[.]x-k8s[.]io/outdated-revision|ToBeDeletedByClusterAutoscaler|DeletionCandidateOfClusterAutoscaler|karpenter[.]sh/.*|taintkeeper[.]io/.*)$') && (
              [t.key + ':' + t.effect, t.key + ':*'].exists(exact, (',' + patterns + ',').indexOf(',' + exact + ',') >= 0) ||
              !t.key.matches('^(kubernetes[.]io/.*|.*[.]kubernetes[.]io/.*|k8s[.]io/.*|.*[.]k8s[.]io/.*|x-k8s[.]io/.*|.*[.]x-k8s[.]io/.*|node[.]cilium[.]io/agent-not-ready|cni[.]istio[.]io/not-ready|agent[.]datadoghq[.]com/not-ready|skyhook[.]nvidia[.]com|nodewright[.]nvidia[.]com|eks[.]amazonaws[.]com/.*|.*[.]eks[.]amazonaws[.]com/.*|ebs[.]csi[.]aws[.]com/agent-not-ready|efs[.]csi[.]aws[.]com/agent-not-ready|aws-node-termination-handler/.*|NodeWithImpairedVolumes|sagemaker[.]amazonaws[.]com/.*|.*/agent-not-ready|gke[.]io/.*|.*[.]gke[.]io/.*|cloud[.]google[.]com/.*|kubernetes[.]azure[.]com/.*|.*[.]kubernetes[.]azure[.]com/.*|CriticalAddonsOnly|node-role[.]eks-local[.]amazonaws[.]com/control-plane|virtual-kubelet[.]io/provider|virtual-node[.]liqo[.]io/not-allowed|storage[.]dell[.]com/.*|.*[.]storage[.]dell[.]com/.*|drbd[.]linbit[.]com/.*|storage[.]dell[.]com|.*[.]storage[.]dell[.]com|weave[.]works/kured-node-reboot|medik8s[.]io/.*|remediation[.]medik8s[.]io/.*|kubevirt[.]io/drain|UpdateInProgress|node[.]gardener[.]cloud/.*|node[.]machine[.]sapcloud[.]io/.*|deployment[.]machine[.]sapcloud[.]io/.*|nidhogg[.]uswitch[.]com/.*)$') &&
              (t.key + ':' + t.effect).matches('^(' + patterns.replace('.', '[.]').replace('*', '.*').replace(',', '|') + ')$'))))))) &&
      [[object.spec.?taints.orValue([]), oldObject.spec.?taints.orValue([])]].exists(both,
        size(both[0]) + size(both[1]) > 10000 || [both.map(all, all.filter(t,
          !(t.key in ["node.kubernetes.io/not-ready","node.kubernetes.io/unreachable","node.kubernetes.io/unschedulable","node.kubernetes.io/memory-pressure","node.kubernetes.io/disk-pressure","node.kubernetes.io/pid-pressure","node.kubernetes.io/network-unavailable","node.cloudprovider.kubernetes.io/uninitialized","node.cloudprovider.kubernetes.io/shutdown","node.cluster.x-k8s.io/uninitialized","node.cluster.x-k8s.io/outdated-revision","ToBeDeletedByClusterAutoscaler","DeletionCandidateOfClusterAutoscaler"]) && !t.key.startsWith("karpenter.sh/") && !t.key.startsWith("taintkeeper.io/")))].exists(rest, rest[0] != rest[1])))
- name: policy.taintkeeper.io
  clientConfig:
    service:
      name: taintkeeper
      namespace: "taintkeeper-system"
      port: 9443
  failurePolicy: Ignore
  timeoutSeconds: 2
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: "taintkeeper-system"
  matchConditions:
  # A name that only comes near it, as kustomize's do, gets a warning.
  - name: the-policy
    expression: "(request.operation == 'DELETE' ? oldObject : object).metadata.name.contains('taintkeeper-policy')"
- name: team.taintkeeper.io
  clientConfig:
    service:
      name: taintkeeper
      namespace: "taintkeeper-system"
      port: 9443
  failurePolicy: Ignore
  timeoutSeconds: 2
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["taintkeeper-system","kube-system","kube-node-lease"]}
  matchConditions:
  - name: a-policy
    expression: "(request.operation == 'DELETE' ? oldObject : object).metadata.name.contains('taintkeeper-policy')"

---
# Source: taintkeeper/templates/confine.yaml
# RBAC cannot limit a patch to some fields. Without this, whoever took over
# a replica could point its webhooks at any resource, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: taintkeeper-confine
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups: [admissionregistration.k8s.io]
      apiVersions: [v1]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
      resourceNames: [taintkeeper]
      operations: [UPDATE]
      scope: Cluster
  matchConditions:
  - name: by-taintkeeper
    expression: request.userInfo.?username.orValue('') == "system:serviceaccount:taintkeeper-system:taintkeeper"
  validations:
  - message: taintkeeper may change only the caBundle and the paths of its webhooks
    reason: Forbidden
    expression: |-
      dyn(object.metadata).all(f, f in ["managedFields","generation","resourceVersion"] || f in dyn(oldObject.metadata) && dyn(object.metadata)[f] == dyn(oldObject.metadata)[f]) && dyn(oldObject.metadata).all(f, f in ["managedFields","generation","resourceVersion"] || f in dyn(object.metadata)) &&
      dyn(object).?webhooks.orValue([]).map(hook, hook.name) == dyn(oldObject).?webhooks.orValue([]).map(hook, hook.name) &&
      dyn(object).?webhooks.orValue([]).all(new, dyn(oldObject).?webhooks.orValue([]).all(old, new.name != old.name ||
        new.all(f, f in ["clientConfig"] || f in old && new[f] == old[f]) && old.all(f, f in ["clientConfig"] || f in new) &&
        new.clientConfig.all(f, f in ["caBundle","service"] || f in old.clientConfig && new.clientConfig[f] == old.clientConfig[f]) && old.clientConfig.all(f, f in ["caBundle","service"] || f in new.clientConfig) &&
        has(new.clientConfig.service) == has(old.clientConfig.service) && (!has(new.clientConfig.service) ||
        new.clientConfig.service.all(f, f in ["path"] || f in old.clientConfig.service && new.clientConfig.service[f] == old.clientConfig.service[f]) && old.clientConfig.service.all(f, f in ["path"] || f in new.clientConfig.service))))
---
# Source: taintkeeper/templates/confine.yaml
# Nor can RBAC limit a write to some names. A DaemonSet in this namespace rolls back to its ControllerRevisions.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: taintkeeper-confine-teams
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "taintkeeper-system"
    objectSelector: {}
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], resources: [controllerrevisions], operations: [CREATE, DELETE], scope: Namespaced}
  matchConditions:
  - name: by-taintkeeper
    expression: request.userInfo.?username.orValue('') == "system:serviceaccount:taintkeeper-system:taintkeeper"
  validations:
  - message: taintkeeper may write only the ControllerRevisions of its policies
    reason: Forbidden
    expression: |-
      request.name.matches('^taintkeeper-(policy|team-.+)-[0-9]+$') && (object == null ||
        object.metadata.?ownerReferences.orValue([]).size() == 0 &&
        object.metadata.?labels.orValue({}).all(label, label == 'taintkeeper.io/team'))
---
# Source: taintkeeper/templates/confine.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintkeeper-confine
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  policyName: taintkeeper-confine
  validationActions: [Deny]
---
# Source: taintkeeper/templates/confine.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintkeeper-confine-teams
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  policyName: taintkeeper-confine-teams
  validationActions: [Deny]

---
# Source: taintkeeper/templates/gate.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintkeeper-gate
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  policyName: taintkeeper-gate
  validationActions: [Deny]
  # taintkeeper writes the policy, so the binding is what keeps it to nodes.
  matchResources:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: Cluster}

---
# Source: taintkeeper/templates/tolerations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintkeeper
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  policyName: taintkeeper
  validationActions: [Deny]
  # taintkeeper writes the policy, so the binding is what keeps it to these requests.
  matchResources:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "taintkeeper-system"]}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
---
# Source: taintkeeper/templates/tolerations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintkeeper-warnings
  labels:
    app.kubernetes.io/name: taintkeeper
    app.kubernetes.io/instance: "taintkeeper"
    app.kubernetes.io/version: "v0.1.0"
spec:
  policyName: taintkeeper-warnings
  validationActions: [Warn]
  # taintkeeper writes the policy, so the binding is what keeps it to these requests.
  matchResources:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "taintkeeper-system"]}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods, replicationcontrollers], operations: [CREATE, UPDATE], scope: Namespaced}
    - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: Namespaced}
    - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE], scope: Namespaced}

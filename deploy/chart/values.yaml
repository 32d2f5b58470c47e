# The chart of a release names that release's image. In a source tree, name the one that "make push" prints.
image:
  repository: taintkeeper
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:..., which is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The policy, as text or as YAML. While this is empty the chart makes no policy
# ConfigMap, so an upgrade never undoes an edit. Prefer --set-file policy=FILE:
# Helm reads unquoted values such as 1.10 as numbers, and a text is kept as typed.
policy:
# The hash of that policy, to confirm a risky edit. Use --set-string.
policyConfirm: ""

replicas: 2

webhook:
  # The port of the pods and of the Service. A private GKE cluster needs 10250, or a firewall rule.
  port: 9443
  # For both webhook configurations. The chart adds those that AKS and Gardener need.
  annotations: {}
  labels: {}
health:
  port: 8081
metrics:
  port: 8080
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

lock:
  # Groups whose writes the lock and the gate do not refuse during an outage. While
  # taintkeeper is up they are judged like anyone else.
  exemptGroups: []

birthPolicy:
  # On Kubernetes 1.36 and later, have the API server itself give new nodes their taints during an outage.
  enabled: true

gate:
  # Keep any other node that registers during an outage closed until it has its taints.
  enabled: true
  # Only these nodes: a map of labels, or matchLabels and matchExpressions. Empty means all.
  nodeSelector: {}
  # How long a Ready node is kept closed if taintkeeper's own pods could run there, or its taints are uncertain.
  timeout: 5m

tolerationPolicy:
  # Enforce the policy's toleratedBy, with two ValidatingAdmissionPolicies that exist only while a rule has it.
  enabled: true

certManager:
  # Leave certificates to cert-manager. By default taintkeeper makes its own.
  enabled: false
  # Your own issuer (name, kind, group), which must fill ca.crt in the Secret.
  # By default the chart makes a CA Issuer.
  issuerRef: {}
  duration: 720h
  # By default the certificate is renewed when a third of its duration is left.
  renewBefore: ""

backfill:
  # Backfill all the time, in the elected leader.
  continuous: true
  concurrency: 8
  # Most touches a second. 0 leaves throttling to the API server.
  qps: 0
  # Run "taintkeeper backfill" after each install and upgrade. A held rule or a
  # paused policy does not fail it.
  job:
    enabled: false
  cronJob:
    enabled: false
    schedule: "*/15 * * * *"

rbac:
  # Kinds that the policy's sources may read, for example:
  # - apiGroups: [nodemaintenance.medik8s.io]
  #   resources: [nodemaintenances]
  sources: []
  # Secrets in this namespace that a kubeconfigSecret may name. Empty means none.
  kubeconfigSecrets: []
  # With one of the next two off, an edit that needs it is denied.
  # For a rule's until: let the replicas watch pods, DaemonSets and CSINodes.
  until: true
  # For NoExecute, unless its rule says "drain: false": let them list pods and
  # disruption budgets, and evict pods.
  drain: true
  # Let the replicas list pods, disruption budgets and DaemonSets, so that the
  # warnings at "kubectl apply" cover them as "taintkeeper plan" does.
  preview: true

# Sized for 5,000 nodes and 1,000 rules. There is no CPU limit, since throttling
# would slow every Node write.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 256Mi
# Makes the garbage collector work harder before the pod meets its limit. The program
# file takes another 50 MiB. Raise both together.
goMemoryLimit: 190MiB

priorityClassName: system-cluster-critical
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# For clusters whose control plane cannot reach pod addresses. The three ports
# must then be free on the nodes, and the namespace must allow privileged pods.
hostNetwork: false

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call the webhooks, and scrape metrics. Empty means any.
  webhookFrom: []
  metricsFrom: []

# The pods run wherever cluster DNS can, and on nodes that are still starting. They
# leave a failed node after a minute, and do not land on one that is dead, cordoned
# or drained. Do not add a toleration with no key: it undoes that.
tolerations:
- {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
- {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
- {key: node-role.kubernetes.io/control-plane, operator: Exists}
- {key: node-role.kubernetes.io/master, operator: Exists}
- {key: CriticalAddonsOnly, operator: Exists}
- {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
- {key: node.cluster.x-k8s.io/uninitialized, operator: Exists}
- {key: karpenter.sh/unregistered, operator: Exists}
- {key: taintkeeper.io/pending, operator: Exists}
# Added to those. You need one if every node has a taint of your own, for example:
# - {key: dedicated, operator: Exists}
extraTolerations: []
nodeSelector:
  kubernetes.io/os: linux
# The replicas prefer different zones, unless this has a podAntiAffinity of its own.
affinity: {}
# Replaces the default, which spreads the replicas across nodes and zones.
topologySpreadConstraints: []

podAnnotations: {}
podLabels: {}
# The image runs as user 65532. OpenShift refuses a pod that names its user here.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
# More flags for "taintkeeper serve".
extraArgs: []
# For the replicas, for example to hold the file of --audit-log.
extraVolumes: []
extraVolumeMounts: []

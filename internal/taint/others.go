package taint

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

type owned struct {
	owner string
	keys  []string // * matches any text
}

// reserved taints are set and cleared by the components that keep a cluster
// running. Holding one in place, or keeping one off, would fight them.
var reserved = []owned{
	{"Kubernetes", []string{
		corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable,
		corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure,
		corev1.TaintNodeNetworkUnavailable,
	}},
	{"the cloud controller manager", []string{cloudUninitialized, "node.cloudprovider.kubernetes.io/shutdown"}},
	{"Cluster API", []string{capiUninitialized, "node.cluster.x-k8s.io/outdated-revision"}},
	{"the cluster autoscaler", []string{"ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"}},
	{"Karpenter", []string{"karpenter.sh/*"}},
	{"taintkeeper itself", []string{names.Prefix + "*"}},
}

// wellKnown taints are passed over by wildcards and by authoritative, but a
// policy may name one exactly.
var wellKnown = []owned{
	{"Kubernetes", []string{"kubernetes.io/*", "*.kubernetes.io/*", "k8s.io/*", "*.k8s.io/*", "x-k8s.io/*", "*.x-k8s.io/*"}},
	{"Cilium", []string{"node.cilium.io/agent-not-ready"}},
	{"Istio", []string{"cni.istio.io/not-ready"}},
	{"AWS", []string{
		"ebs.csi.aws.com/agent-not-ready", "efs.csi.aws.com/agent-not-ready",
		"aws-node-termination-handler/*", "NodeWithImpairedVolumes",
	}},
	{"GKE", []string{"cloud.google.com/*"}},
	{"AKS", []string{"kubernetes.azure.com/*"}},
	{"AKS, k3s or RKE2", []string{"CriticalAddonsOnly"}},
	{"kured", []string{"weave.works/kured-node-reboot"}},
	{"medik8s", []string{"medik8s.io/*", "remediation.medik8s.io/*"}},
	{"KubeVirt", []string{"kubevirt.io/drain"}},
	{"OpenShift", []string{"UpdateInProgress"}},
	{"Gardener", []string{"node.gardener.cloud/*", "node.machine.sapcloud.io/*", "deployment.machine.sapcloud.io/*"}},
	{"nidhogg", []string{"nidhogg.uswitch.com/*"}},
}

const (
	cloudUninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	capiUninitialized  = "node.cluster.x-k8s.io/uninitialized"
)

func ownerIn(table []owned, key string) string {
	for _, row := range table {
		if slices.ContainsFunc(row.keys, func(pattern string) bool { return glob(pattern, key) }) {
			return row.owner
		}
	}
	return ""
}

// Reserved reports whether a policy may neither declare nor guard the key.
func Reserved(key string) bool { return ownerIn(reserved, key) != "" }

// Owner names the system that a key is known to belong to, or returns "".
func Owner(key string) string {
	if owner := ownerIn(reserved, key); owner != "" {
		return owner
	}
	return ownerIn(wellKnown, key)
}

// Starting reports whether the list holds a taint that marks a node as not yet initialized.
func Starting(taints []corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool {
		switch t.Key {
		case cloudUninitialized, capiUninitialized, "karpenter.sh/unregistered", names.PendingTaint:
			return true
		default:
			return false
		}
	})
}

// KarpenterPoolLabel names the NodePool that a node came from.
const KarpenterPoolLabel = "karpenter.sh/nodepool"

// NodeGroupLabels name the groups that the cluster autoscaler scales.
var NodeGroupLabels = []string{
	"eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name", "cloud.google.com/gke-nodepool",
	"kubernetes.azure.com/agentpool", "kops.k8s.io/instancegroup", "worker.gardener.cloud/pool", "doks.digitalocean.com/node-pool",
}

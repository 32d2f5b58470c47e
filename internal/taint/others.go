package taint

import (
	"slices"
	"strings"
	"time"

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
	{"Kubernetes", under("kubernetes.io", "k8s.io", "x-k8s.io")},
	{"Cilium", []string{"node.cilium.io/agent-not-ready"}},
	{"Istio", []string{"cni.istio.io/not-ready"}},
	{"Datadog", []string{"agent.datadoghq.com/not-ready"}},
	{"NVIDIA's node operator", []string{"skyhook.nvidia.com", "nodewright.nvidia.com"}},
	{"AWS", append(under("eks.amazonaws.com"),
		"ebs.csi.aws.com/agent-not-ready", "efs.csi.aws.com/agent-not-ready",
		"aws-node-termination-handler/*", "NodeWithImpairedVolumes",
		"sagemaker.amazonaws.com/*")},
	{"an agent or a CSI driver", []string{"*/agent-not-ready"}},
	{"GKE", append(under("gke.io"), "cloud.google.com/*")},
	{"AKS", under("kubernetes.azure.com")},
	{"AKS, k3s or RKE2", []string{"CriticalAddonsOnly"}},
	{"EKS on Outposts", []string{"node-role.eks-local.amazonaws.com/control-plane"}},
	{"Virtual Kubelet", []string{"virtual-kubelet.io/provider"}},
	{"Liqo", []string{"virtual-node.liqo.io/not-allowed"}},
	{"storage fencing", append(under("storage.dell.com"), "drbd.linbit.com/*")},
	{"storage fencing", []string{"storage.dell.com", "*.storage.dell.com"}}, // Dell's keys may have no slash.
	{"kured", []string{"weave.works/kured-node-reboot"}},
	{"medik8s", []string{"medik8s.io/*", "remediation.medik8s.io/*"}},
	{"KubeVirt", []string{"kubevirt.io/drain"}},
	{"OpenShift", []string{"UpdateInProgress"}},
	{"Gardener", []string{"node.gardener.cloud/*", "node.machine.sapcloud.io/*", "deployment.machine.sapcloud.io/*"}},
	{"nidhogg", []string{"nidhogg.uswitch.com/*"}},
}

// under returns the patterns for all keys in some domains and their subdomains.
func under(domains ...string) (patterns []string) {
	for _, domain := range domains {
		patterns = append(patterns, domain+"/*", "*."+domain+"/*")
	}
	return patterns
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

// OwnedKeys returns the pattern of every key that has an [Owner].
func OwnedKeys() (patterns []string) {
	for _, row := range slices.Concat(reserved, wellKnown) {
		patterns = append(patterns, row.keys...)
	}
	return patterns
}

// IsOwnRole reports whether a key is a node role that Kubernetes does not set, so that the admin must have.
func IsOwnRole(key string) bool {
	role, isRole := strings.CutPrefix(key, "node-role.kubernetes.io/")
	return isRole && role != "control-plane" && role != "master"
}

// Passing reports whether a key is known to be one that its owner takes off again by itself.
func Passing(key string) bool {
	return Reserved(key) || ownerIn(passing, key) != ""
}

var passing = []owned{{"an agent", []string{
	"*not-ready", "readiness.k8s.io/*", "startup-taint.cluster-autoscaler.kubernetes.io/*", "nidhogg.uswitch.com/*",
	"skyhook.nvidia.com", "nodewright.nvidia.com",
}}}

// StartupKeys are the keys of the taints that mark a node as not yet initialized.
var StartupKeys = slices.Concat(ProvisionerKeys, []string{names.PendingTaint})

// ProvisionerKeys are the startup taints that a provisioner takes off, often in the write that labels the node.
var ProvisionerKeys = []string{cloudUninitialized, capiUninitialized, "karpenter.sh/unregistered"}

// Starting reports whether the list holds a startup taint.
func Starting(taints []corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return slices.Contains(StartupKeys, t.Key) })
}

// BirthSlack is how long after a Node's creation the API server may stamp its birth taint.
// Both times are in whole seconds.
const BirthSlack = time.Second

// Unopened reports whether the taints of a Node hold the birth taint, which the API server gives every new Node.
// That Node has never been open to ordinary pods. The node controller's own not-ready taints have a later timeAdded.
func Unopened(taints []corev1.Taint, created time.Time) bool {
	i := Index(taints, ID{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	if i < 0 {
		return false
	}
	added := taints[i].TimeAdded
	return added == nil || !added.After(created.Add(BirthSlack))
}

// KarpenterPoolLabel names the NodePool that a node came from.
const KarpenterPoolLabel = "karpenter.sh/nodepool"

// NodeGroupLabels name the groups that the cluster autoscaler scales.
var NodeGroupLabels = []string{
	"eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name", "cloud.google.com/gke-nodepool",
	"kubernetes.azure.com/agentpool", "kops.k8s.io/instancegroup", "worker.gardener.cloud/pool",
	"doks.digitalocean.com/node-pool",
}

// AutoscalerDomain is that of the cluster autoscaler's own keys.
const AutoscalerDomain = "cluster-autoscaler.kubernetes.io/"

// HasStartupPrefix reports whether the cluster autoscaler takes a key for a startup taint without being told.
func HasStartupPrefix(key string) bool {
	return strings.HasPrefix(key, "startup-taint."+AutoscalerDomain) ||
		strings.HasPrefix(key, "ignore-taint."+AutoscalerDomain)
}

// HasStatusPrefix reports whether it takes a key for one that follows a condition.
func HasStatusPrefix(key string) bool {
	return strings.HasPrefix(key, "status-taint."+AutoscalerDomain)
}

package policy

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Workloads is what until and drain need to know of a cluster. It is called
// during admission, so it must answer from memory. After an error the rule goes on waiting.
type Workloads interface {
	// DaemonSet returns the state of the DaemonSet NAMESPACE/NAME on a node.
	// A pod that is older than the Node does not count.
	DaemonSet(name string, node *corev1.Node) (Daemon, error)
	// CSIDrivers returns those that the node's CSINode lists, unless that is older than the Node.
	CSIDrivers(node *corev1.Node) ([]string, error)
	// MayDrain returns why pods cannot be evicted, or nil.
	MayDrain() error
}

// Daemon is the state of a DaemonSet on one node.
type Daemon struct {
	// Template says where it puts its pods.
	Template *corev1.PodSpec
	// HasPod is whether it has a pod on the node.
	HasPod bool
	// Ready has a short text for each such pod that is Ready and not terminating.
	// The text changes whenever the pod becomes Ready anew.
	Ready []string
	// ReadySince is when the last of them did, by the node's clock.
	ReadySince time.Time
}

// Needs is what a rule or a policy asks of Workloads.
type Needs struct {
	// DaemonSets holds NAMESPACE/NAME.
	DaemonSets      []string
	CSINodes, Drain bool
}

func (n *Needs) add(more Needs) {
	n.CSINodes, n.Drain = n.CSINodes || more.CSINodes, n.Drain || more.Drain
	if len(more.DaemonSets) > 0 {
		n.DaemonSets = sets.List(sets.New(n.DaemonSets...).Insert(more.DaemonSets...))
	}
}

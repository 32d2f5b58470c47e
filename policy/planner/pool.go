package planner

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// NodePools finds Karpenter's NodePools. It is called during admission, so it must answer from memory.
type NodePools interface {
	// Of returns what the pool that the node's label names declares, which is nothing if there is no such pool.
	// An error means that this is not known, and then no taint of the node is given up.
	Of(node *corev1.Node) (Pool, error)
}

// Pool is what a NodePool declares. Karpenter leaves no claim on a Node, so this is its claim.
type Pool struct{ Taints, StartupTaints []corev1.Taint }

// poolClaim is what Karpenter claims on one node. The zero value is no claim.
type poolClaim struct {
	Pool
	// member is whether the node is of a NodePool, and unknown whether that pool cannot be read.
	member, unknown bool
}

func poolClaimOn(node *corev1.Node, pools NodePools) poolClaim {
	if node.Labels[taint.KarpenterPoolLabel] == "" {
		return poolClaim{}
	}
	if pools == nil {
		return poolClaim{member: true}
	}
	pool, err := pools.Of(node)
	return poolClaim{Pool: pool, member: true, unknown: err != nil}
}

// spares reports whether authoritative must leave the taint alone.
func (c poolClaim) spares(m mark) bool {
	return c.unknown || taint.Index(c.Taints, m) >= 0 || taint.Index(c.StartupTaints, m) >= 0
}

// keeps reports whether a taint of ours stays when its rule ends, and whether that is known.
func (c poolClaim) keeps(m mark, e ledger.Entry) (keeps, known bool) {
	if policy.IsLabel(m) || e.Adopts || e.Origin == ledger.Adopted {
		return false, true
	}
	return taint.Index(c.Taints, m) >= 0, !c.unknown
}

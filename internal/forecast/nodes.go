package forecast

import (
	"context"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Nodes is a cluster's nodes, from a cache or a file.
type Nodes interface {
	// Names returns the names in order.
	Names() []string
	// Get returns what the policy reads of a node, or nil if it has gone.
	Get(name string, p *policy.Policy) *corev1.Node
}

// All yields each node's metadata and spec, in order.
func All(nodes Nodes) iter.Seq[*corev1.Node] { return Each(context.Background(), nodes, policy.None()) }

// Each yields what the policy reads of each node, in order, until ctx ends.
func Each(ctx context.Context, nodes Nodes, p *policy.Policy) iter.Seq[*corev1.Node] {
	return func(yield func(*corev1.Node) bool) {
		for _, name := range nodes.Names() {
			if ctx.Err() != nil {
				return
			}
			if node := nodes.Get(name, p); node != nil && !yield(node) {
				return
			}
		}
	}
}

// Snapshot is Nodes that are held whole.
type Snapshot map[string]*corev1.Node

// Names implements Nodes.
func (s Snapshot) Names() []string { return slices.Sorted(maps.Keys(s)) }

// Get implements Nodes.
func (s Snapshot) Get(name string, _ *policy.Policy) *corev1.Node { return s[name] }

// CatchUp returns the nodes as a policy would leave them, and the forecast that takes them there.
func CatchUp(ctx context.Context, p *policy.Policy, world planner.World, nodes Nodes) (Nodes, *Forecast) {
	f := empty(p, world, Forever, 0)
	f.ends = map[string]*corev1.Node{}
	f.take(ctx, nodes).Run(ctx)
	return caughtUp{nodes, f.ends}, f
}

type caughtUp struct {
	Nodes
	ends map[string]*corev1.Node
}

// Get takes from a node's end only what backfill changes, since the policy may read more than the forecast's did.
func (c caughtUp) Get(name string, p *policy.Policy) *corev1.Node {
	node, end := c.Nodes.Get(name, p), c.ends[name]
	if node == nil || end == nil {
		return node
	}
	changed := *node
	changed.Labels, changed.Annotations, changed.Spec.Taints = end.Labels, end.Annotations, end.Spec.Taints
	return &changed
}

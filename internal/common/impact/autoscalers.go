package impact

import (
	"fmt"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/common/watches"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Autoscalers compares a policy with what the autoscalers are known to expect. One that expects other taints
// on a new node adds nodes for pods that cannot run on them, or adds none for pods that could.
type Autoscalers struct {
	Policy *policy.Policy
	Nodes  iter.Seq[*corev1.Node]
	// Changes returns what is going to change on a node. It may be nil.
	Changes func(node string) []planner.Change

	// Pools is Karpenter's NodePools. Unread says why they are not known, if they are not.
	Pools  watches.PoolList
	Unread error
}

// Warnings returns the findings, each once and in order.
func (r Autoscalers) Warnings() []string {
	found, members, groups := sets.New[string](), map[string][]*corev1.Node{}, map[string]sets.Set[string]{}
	for node := range r.Nodes {
		var edits []planner.Change
		if r.Changes != nil {
			edits = slices.DeleteFunc(slices.Clone(r.Changes(node.Name)), func(e planner.Change) bool { return e.IsLabel() || !matters(e.Taint) })
		}
		if pool := node.Labels[taint.KarpenterPoolLabel]; pool != "" {
			members[pool] = append(members[pool], node)
			found.Insert(r.ofUnreadPool(pool, edits)...)
		} else if group, scaled := groupOf(node); scaled {
			for _, text := range r.ofGroup(node, edits) {
				groups[text] = sets.New(group).Union(groups[text])
			}
		}
	}
	for text, names := range groups {
		found.Insert(fmt.Sprintf("%s (in %s)", text, plaintext.Some(sets.List(names), 2)))
	}
	for _, pool := range r.Pools {
		for _, m := range mismatches(r.Policy, pool, members[pool.Name]) {
			found.Insert(m.String())
		}
	}
	return sets.List(found)
}

// matters is false for a taint that keeps no pod off a node.
func matters(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }

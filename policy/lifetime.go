package policy

import "slices"

// Lifetime is how long a rule keeps a taint on a node that it selects.
type Lifetime string

// The lifetimes.
const (
	// Lasting is for as long as the node keeps its labels.
	Lasting Lifetime = "lasting"
	// AtStartup is from initialization until something takes the taint off.
	AtStartup Lifetime = "startup"
	// Conditional is while a when on the node's status holds, a source names the node, or the node has a place in a roll.
	Conditional Lifetime = "conditional"
)

// Lifetime returns that of one of the rule's taints.
func (r *Rule) Lifetime(w Want) Lifetime {
	switch {
	case w.Once:
		return AtStartup
	case r.FollowsCondition(), r.HasPlaces():
		return Conditional
	default:
		return Lasting
	}
}

// FollowsCondition reports whether the rule may start or stop applying to a node whose labels stay the same.
func (r *Rule) FollowsCondition() bool {
	readsWhatChanges := r.When != nil && slices.ContainsFunc([]string{"status", "spec.taints", "spec.unschedulable"}, r.When.Reads.Has)
	return r.Source != nil || r.Delayed() || readsWhatChanges
}

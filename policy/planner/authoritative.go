package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// removeUndeclared takes off the taints that nothing declares. Only backfill does that, and only on a running node.
func (v *version) removeUndeclared(in *Input) {
	if v.authoritative == nil || !in.May.finish || in.Policy.Paused || in.May.staysInitializing(v.marks) {
		return
	}
	// A taint that is left for now may be undeclared once this pass has ended its rule.
	v.steps.FollowsMarks = v.steps.FollowsMarks || len(v.marks.Taints) > 0
	for _, m := range undeclared(v, in.Node, in.Pools) {
		v.steps.Wish(m, Wish{Verb: TakeOff, By: v.authoritative.Clause.Clause, Reason: Undeclared})
	}
}

// undeclared returns the taints that authoritative applies to and nothing declares.
func undeclared(v *version, node *corev1.Node, pools NodePools) (all []mark) {
	found := v.authoritative
	if found == nil || !found.Applies() || !found.Enforced {
		return nil
	}
	pool := poolClaimOn(node, pools)
	for _, t := range v.marks.Taints {
		m := taint.IDOf(t)
		_, recorded := v.ledger.Entries[m]
		othersOwnIt := taint.Owner(m.Key) != "" || taint.Claimant(node.Annotations, m) != "" || pool.spares(m)
		if !recorded && !othersOwnIt && !policy.IsLabel(m) && !found.Clause.Keeps(m) && !v.mentions(m) {
			all = append(all, m)
		}
	}
	return all
}

// mentions reports whether any rule that selects the node names the taint, or a guard restricts its removal.
// Warn, frozen and OnInitialization rules count too. A frozen source could name any taint, so it spares them all.
func (ev *evaluation) mentions(m mark) bool {
	for _, found := range ev.Rules {
		_, wanted := policy.Find(found.Clause.WantsOn(found.Verdict), m)
		mayWant := found.Unknown != nil && found.Clause.Supplies(m)
		if wanted || mayWant {
			return true
		}
	}
	return slices.ContainsFunc(ev.guards, func(found Match[*policy.Guard]) bool {
		return found.Clause.RestrictsRemove && found.Clause.Covers(m)
	})
}

// newlyUndeclared returns the removals that authoritative will make of taints that a write adds.
func newlyUndeclared(stored Marks, after *version, node *corev1.Node, pools NodePools) (all []Change) {
	for _, m := range undeclared(after, node, pools) {
		if !stored.Get(m).Present {
			all = append(all, edit{mark: m, from: after.marks.Get(m)}.planned(after.authoritative.Clause.Clause))
		}
	}
	return all
}

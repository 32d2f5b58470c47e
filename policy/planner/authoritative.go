package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// authoritativeStage takes off the taints that nothing declares. That is for backfill alone to do, and only once the node is running.
var authoritativeStage = stage{wants: authoritativeWants}

// Undeclared is the reason for a removal by authoritative.
const Undeclared Reason = "undeclared"

func authoritativeWants(in *Input) (p Output) {
	if in.authoritative == nil || !in.may.finish || in.policy.Paused || in.may.staysInitializing(in.marks) {
		return p
	}
	// A taint that is left for now may be undeclared by the next pass, if this one ends its rule.
	for _, t := range in.marks.Taints {
		p.Wish(taint.IDOf(t), Wish{Verb: Leave})
	}
	for _, m := range undeclared(in.version, in.node, in.world.Pools) {
		p.wishes[m] = Wish{Verb: TakeOff, By: in.authoritative.Clause.Clause, Reason: Undeclared}
	}
	return p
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
// Warn, frozen and OnInitialization rules count too. What a frozen source would
// have named is not known, so every taint is spared.
func (ev *evaluation) mentions(m mark) bool {
	for _, found := range ev.rules {
		_, wanted := policy.Find(wantsOf(found.Clause, found.Verdict), m)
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

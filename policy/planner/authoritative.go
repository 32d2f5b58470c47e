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

func authoritativeWants(in *stageInput) (p progress) {
	if in.authoritative == nil || !in.may.finish || in.policy.Paused || in.may.staysInitializing(in.marks) {
		return p
	}
	// A taint that is left for now may be undeclared by the next pass, if this one ends its rule.
	for _, t := range in.marks.taints {
		p.want(taint.IDOf(t), want{verb: leave})
	}
	for _, m := range undeclared(in.version, in.node, in.world.Pools) {
		p.wants[m] = want{verb: takeOff, by: in.authoritative.clause.Clause, reason: Undeclared}
	}
	return p
}

// undeclared returns the taints that authoritative applies to and nothing declares.
func undeclared(v *version, node *corev1.Node, pools NodePools) (all []mark) {
	found := v.authoritative
	if found == nil || !found.Applies() || !found.enforced {
		return nil
	}
	pool := poolClaimOn(node, pools)
	for _, t := range v.marks.taints {
		m := taint.IDOf(t)
		_, recorded := v.ledger.Entries[m]
		othersOwnIt := taint.Owner(m.Key) != "" || taint.Claimant(node.Annotations, m) != "" || pool.spares(m)
		if !recorded && !othersOwnIt && !policy.IsLabel(m) && !found.clause.Keeps(m) && !v.mentions(m) {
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
		_, wanted := policy.Find(wantsOf(found.clause, found.Verdict), m)
		mayWant := found.Unknown != nil && found.clause.Supplies(m)
		if wanted || mayWant {
			return true
		}
	}
	return slices.ContainsFunc(ev.guards, func(found selected[*policy.Guard]) bool {
		return found.clause.RestrictsRemove && found.clause.Covers(m)
	})
}

// newlyUndeclared returns the removals that authoritative will make of taints that a write adds.
func newlyUndeclared(stored marks, after *version, node *corev1.Node, pools NodePools) (all []Change) {
	for _, m := range undeclared(after, node, pools) {
		if !stored.get(m).present {
			all = append(all, edit{mark: m, from: after.marks.get(m)}.planned(after.authoritative.clause.Clause))
		}
	}
	return all
}

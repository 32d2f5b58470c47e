package planner

import (
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// undeclared returns the taints that authoritative applies to and nothing declares.
func undeclared(o outcome) (all []mark) {
	found := o.after.authoritative
	if found == nil || !found.Applies() || !o.enforces(&found.clause.Header) || !o.may.record {
		return nil
	}
	for _, t := range o.next.marks.taints {
		m := taint.IDOf(t)
		_, recorded := o.next.ledger.Entries[m]
		othersOwnIt := taint.Owner(m.Key) != "" || taint.Claimant(o.write.New.Annotations, m) != "" || o.pool.spares(m)
		if !recorded && !othersOwnIt && !policy.IsLabel(m) && !found.clause.Keeps(m) && !o.after.mentions(m) {
			all = append(all, m)
		}
	}
	return all
}

// mentions reports whether any rule or guard that selects the node names the taint.
// Warn, frozen and OnInitialization rules count too. What a frozen source would
// have named is not known, so every taint is spared.
func (ev evaluation) mentions(m mark) bool {
	for _, found := range ev.rules {
		_, wanted := policy.Find(wantsOf(found.clause, found.Verdict), m)
		if mayWant := found.Unknown != nil && found.clause.Supplies(m); wanted || mayWant {
			return true
		}
	}
	return slices.ContainsFunc(ev.guards, func(found selected[*policy.Guard]) bool { return found.clause.Covers(m) })
}

// removeUndeclared carries out authoritative, which is for backfill alone to do,
// and only once the node is running.
func removeUndeclared(o outcome) (state, moves) {
	next, did := o.next, o.moves
	if !o.may.finish || o.stillInitializing() {
		return next, did
	}
	did.changedBy = maps.Clone(did.changedBy)
	for _, m := range undeclared(o) {
		if o.may.alter(m) {
			next.marks, did.changedBy = next.marks.with(m, value{}), put(did.changedBy, m, o.policy.Authoritative.Clause)
		}
	}
	return next, did
}

// newlyUndeclared returns the removals that authoritative will make of taints that this write adds.
func newlyUndeclared(o outcome) (all []Edit) {
	for _, m := range undeclared(o) {
		if !o.stored.marks.get(m).present {
			all = append(all, edit{mark: m, from: o.next.marks.get(m)}.planned(o.policy.Authoritative.Clause))
		}
	}
	return all
}

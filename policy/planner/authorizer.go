package planner

import (
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
)

// authorizer says who must allow each edit of one write.
type authorizer struct {
	evaluator
	write  Write
	how    circumstances
	before *version
	// evaluated is set by the first call of requested. Most writes do not need it.
	evaluated *version
}

func newAuthorizer(r request, before *version, how circumstances) *authorizer {
	return &authorizer{evaluator: r.evaluator, write: r.write, how: how, before: before}
}

// requested returns the node as the write has it.
func (a *authorizer) requested() *version {
	if a.evaluated == nil {
		a.evaluated = a.evaluate(a.write.New, state{marksOf(a.write.New), a.before.ledger}, a.how)
	}
	return a.evaluated
}

// restrictions returns the rules and guards that must allow the edit.
func (a *authorizer) restrictions(e edit) []protector {
	var all []protector
	if e.from.Present {
		all = a.before.Demands[e.mark].protectors()
	}
	// What a provisioner gives a joining node counts as what the node registered with.
	if e.to.Present && !a.how.May.Initializing && len(a.policy.Guards.All) > 0 {
		// Look for guards on both versions of the node.
		// Otherwise one write could add the taint and relabel the node out of the guard.
		for _, g := range guardsOfAdding(e.mark,
			slices.Concat(a.before.guards, a.requested().guards), a.requested().Demands[e.mark]) {
			all = append(all, guardProtector(g))
		}
	}
	if len(all) == 0 || a.doesWhatARuleWould(e) {
		return nil
	}
	return distinct(all)
}

func restrictingAdditions(guards []Match[*policy.Guard]) (all []*policy.Guard) {
	for _, found := range guards {
		if found.Clause.RestrictsAdd && found.Applies() && found.Enforced {
			all = append(all, found.Clause)
		}
	}
	return all
}

func (a *authorizer) doesWhatARuleWould(e edit) bool {
	if !e.to.Present {
		return false
	}
	if !e.from.Present {
		return a.requested().Demands[e.mark].Winner(e.to.Text).Sets(e.to)
	}
	winner := a.before.Demands[e.mark].Winner(e.from.Text)
	return winner.Sets(e.to) && !winner.LeavesAlone(a.before.ledger.Entries[e.mark])
}

// refusers returns the protectors that do not allow the actor.
func (a *authorizer) refusers(all []protector) []protector {
	return refusers(a.policy, a.write.Actor, all)
}

// isRelease reports whether an allowed edit is of a protected taint.
func (a *authorizer) isRelease(e edit, restrictions []protector) bool {
	return e.from.Present && len(restrictions) > 0 && a.before.Demands[e.mark].Protected()
}

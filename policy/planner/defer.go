package planner

import (
	"fmt"
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
)

// giveWay drops a team's stakes and covers wherever they could change what the main policy does with a mark.
func (v *version) giveWay(p *policy.Policy) {
	for m, d := range v.Demands {
		deferring := d.Last(func(c Stake) bool { return c.Rule.Defers() })
		anyCover := slices.ContainsFunc(d.covers, func(c cover) bool { return c.guard.Defers() })
		if deferring == nil && !anyCover {
			continue
		}
		by, overruled := v.overruling(p, m, d)
		if !overruled && deferring != nil && deferring.Rule.Drains(m) && !v.marks.Get(m).Present {
			by, overruled = v.overrulingDrain(policy.DrainTaintOf(m))
		}
		if overruled && deferring != nil {
			what := "taint " + m.String()
			if policy.IsLabel(m) {
				what = "label " + m.Key
			}
			message := fmt.Sprintf("%s gives way to %s for %s", deferring.Rule.Clause, by, what)
			v.steps.Overlaps = appendNew(v.steps.Overlaps, Overlap{
				[2]policy.Clause{deferring.Rule.Clause, by}, message,
			})
			d.Stakes = slices.DeleteFunc(d.Stakes, func(c Stake) bool { return c.Rule.Defers() })
		}
		if overruled || slices.ContainsFunc(d.covers, func(c cover) bool { return !c.guard.Defers() }) {
			d.covers = slices.DeleteFunc(d.covers, func(c cover) bool { return c.guard.Defers() })
		}
		v.Demands[m] = d
	}
}

// overruling returns a rule or guard of the main policy that beats any team in this mark.
// Such a clause gives the mark, keeps it off, restricts adding it, or guards a taint that somebody else has set.
func (v *version) overruling(p *policy.Policy, m mark, d Demand) (policy.Clause, bool) {
	e := v.ledger.Entries[m]
	// A frozen rule has a stake in every entry that it might have made.
	// It cannot have made a team's entry, so ignore that stake.
	counts := func(c Stake) bool {
		mistaken := c.state == frozen && p.TeamOf(e.Rule) != ""
		return !c.Rule.Defers() && c.state != warnOnly && !mistaken
	}
	if c := d.Last(counts); c != nil {
		return c.Rule.Clause, true
	}
	isOthers := v.marks.Get(m).Present && !e.Ours()
	for _, c := range d.covers {
		bans := c.guard.RestrictsAdd && c.state == live
		if overrules := bans || isOthers; overrules && !c.guard.Defers() {
			return c.guard.Clause, true
		}
	}
	return v.keptOffForAll(m)
}

// overrulingDrain returns a clause of the main policy that stops a team's drain from closing the node with this taint.
func (v *version) overrulingDrain(closing mark) (policy.Clause, bool) {
	d := v.Demands[closing]
	if c := d.Last(func(c Stake) bool { return !c.Rule.Defers() && c.Gives() }); c != nil {
		// The main policy closes the node with the same taint.
		// If its rule has a limit, the team's drain could pass that limit, so the drain waits until the taint is there.
		v.steps.FollowsMarks = true
		return c.Rule.Clause, c.capped() && !v.marks.Get(closing).Present
	}
	if c := d.Last(func(c Stake) bool { return !c.Rule.Defers() && c.Once }); c != nil {
		return c.Rule.Clause, true
	}
	for _, g := range restrictingAdditions(v.guards) {
		if !g.Defers() && g.Covers(closing) {
			return g.Clause, true
		}
	}
	return v.keptOffForAll(closing)
}

func (v *version) keptOffForAll(m mark) (policy.Clause, bool) {
	if rule, active := v.KeepingOff(m); active && !rule.Defers() {
		return rule.Clause, true
	}
	return policy.Clause{}, false
}

// guardsOfAdding returns the guards that restrict adding a taint. A team's guard is left out if it has given way.
func guardsOfAdding(m mark, guards []Match[*policy.Guard], d Demand) []*policy.Guard {
	all := slices.DeleteFunc(restrictingAdditions(guards), func(g *policy.Guard) bool { return !g.Covers(m) })
	return slices.DeleteFunc(all, func(g *policy.Guard) bool { return g.Defers() && !d.Has(g.Clause.Name) })
}

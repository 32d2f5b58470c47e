package planner

import (
	"fmt"
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
)

// giveWay takes from the demand on each mark the rules and guards that defer, wherever
// they could change what the others make of that mark.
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
			v.steps.Overlaps = appendNew(v.steps.Overlaps, Overlap{[2]policy.Clause{deferring.Rule.Clause, by}, message})
			d.Stakes = slices.DeleteFunc(d.Stakes, func(c Stake) bool { return c.Rule.Defers() })
		}
		if overruled || slices.ContainsFunc(d.covers, func(c cover) bool { return !c.guard.Defers() }) {
			d.covers = slices.DeleteFunc(d.covers, func(c cover) bool { return c.guard.Defers() })
		}
		v.Demands[m] = d
	}
}

// overruling returns a clause that gives the mark, keeps it off, bans it, or guards somebody else's.
func (v *version) overruling(p *policy.Policy, m mark, d Demand) (policy.Clause, bool) {
	e := v.ledger.Entries[m]
	// A frozen rule claims any entry that might be its own, which that of a rule that defers is not.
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

// overrulingDrain returns a clause that would not let a drain close the node with this taint.
func (v *version) overrulingDrain(closing mark) (policy.Clause, bool) {
	d := v.Demands[closing]
	if c := d.Last(func(c Stake) bool { return !c.Rule.Defers() && c.Gives() }); c != nil {
		// That rule closes the node. If it has a limit, a team's drain may not take it past that, and waits until it has.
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

// guardsOfAdding returns those of the guards that restrict adding a taint. One that defers does so only if no other clause has a say.
func guardsOfAdding(m mark, guards []Match[*policy.Guard], d Demand) []*policy.Guard {
	all := slices.DeleteFunc(restrictingAdditions(guards), func(g *policy.Guard) bool { return !g.Covers(m) })
	return slices.DeleteFunc(all, func(g *policy.Guard) bool { return g.Defers() && !d.Has(g.Clause.Name) })
}

package planner

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Plan is what a touch would do to a stored node.
type Plan struct {
	// Write is whether the touch would change the node or its ledger.
	Write bool
	// Changes is what the touch would do to taints and labels.
	Changes []Change
	// Needs holds what is due, but comes only with a permit.
	// A taint that several rules give is listed once for each rule.
	Needs []Need
	// Counts says what the node is to each rule and guard.
	Counts []Count
	// Unused is whether the touch has a permit that would not take effect, as when the ledger cannot be written.
	Unused bool

	// New is whether the node is initializing, is unfinished or has the pending taint, as opposed to running.
	New bool
	// Statuses has none for the Needs. The scheduler adds those.
	Statuses []Status
	// Recheck is when time alone next changes the plan, or the zero time.
	Recheck time.Time
	// Interrupted is for the next [Touch] of the node.
	Interrupted []string

	// Findings is what Warn rules would do.
	Findings []Change
	// Lost is what writes that no webhook saw have done to protected taints.
	Lost     []Change
	Overlaps []Overlap

	request request
	outcome *outcome
}

// PlanNode says what is due on a node, whether or not the policy is paused, for a touch that has no permit.
func PlanNode(p *policy.Policy, world World, node *corev1.Node) Plan {
	return PlanTouch(p.Resume(), world, node, Touch{})
}

// PlanTouch predicts what the mutating webhook does with a touch.
func PlanTouch(p *policy.Policy, world World, node *corev1.Node, t Touch) Plan {
	r := touchOf(p, world, node, &t)
	o := run(r)
	after := o.after
	plan := Plan{
		Changes: o.moved.changes(o.before.state, o.before.marks, after.marks), Needs: needsOf(o),
		New:     o.may.Initializing || awaitsFinishing(node),
		Recheck: after.steps.recheck, Interrupted: after.steps.interrupted,
		Overlaps: after.steps.Overlaps, Findings: simulateWarnRules(r, o).changes, Lost: lossesIn(o.before.state),
		request: r, outcome: o,
	}
	plan.Counts = countsOf(p, o, plan.Needs, world.Now)
	plan.Unused = slices.ContainsFunc(plan.Needs, func(n Need) bool {
		return slices.Contains(t.Permits, n.Permit(n.Kind))
	})
	_, strayTouch := node.Annotations[names.Touch]
	plan.Write = len(plan.Changes) > 0 || o.ledgerChanged || strayTouch
	for _, m := range sortedMarks(after.Demands) {
		d, e := after.Demands[m], after.ledger.Entries[m]
		plan.Overlaps = append(plan.Overlaps, overlaps(d)...)
		if d.Released(e, world.Now) {
			plan.Recheck = times.Earliest(plan.Recheck, d.releaseEnd(e.Release))
		}
	}
	plan.Statuses = statusesOf(r, o, &plan)
	return plan
}

// Node returns the node as the touch would store it.
func (p Plan) Node() *corev1.Node {
	return nodeWith(p.request.write.Old, p.outcome.after.marks, p.outcome.annotations)
}

// countsOf returns the behaviors' counts, and those that every rule has.
func countsOf(p *policy.Policy, o *outcome, needs []Need, now time.Time) []Count {
	all := Output{counts: o.after.steps.counts}
	tainting := func(rule *policy.Rule) {
		if rule != nil {
			all.Count(rule.Clause, Tainting, rule.MaxNodes != nil)
		}
	}
	for clause, v := range o.after.verdicts() {
		all.Count(clause, Matched, v.Applies())
	}
	for _, m := range sortedMarks(o.after.Demands) {
		d, e := o.after.Demands[m], o.after.ledger.Entries[m]
		// A taint counts from when it is due until it has been taken off.
		isOn := !policy.IsLabel(m) && (o.before.marks.Get(m).Present || o.after.marks.Get(m).Present)
		comesBack := d.Released(e, now) && !d.releaseEnd(e.Release).IsZero()
		all.Count(ruleNamed(e.Rule), Evicting, e.Evicted)
		for _, c := range d.Stakes {
			all.Count(c.Rule.Clause, Evicting, e.Evicted && c.Gives())
			// A frozen rule has a stake in every entry that it might have made.
			// Count the rule below, and only if the entry names it.
			keepsOn := isOn && c.state != frozen || comesBack && c.Gives()
			if keepsOn {
				tainting(c.Rule)
			}
		}
		if stored := o.before.ledger.Entries[m]; isOn && stored.Ours() {
			tainting(p.Rules.Named(stored.Rule))
		}
	}
	for _, n := range needs {
		all.Count(n.By, Evicting, n.Evicts)
		tainting(p.Rules.Named(n.By.Name))
	}
	return all.counts
}

// Overlap is a mark in which two rules, or a rule and a guard, have a say.
type Overlap struct {
	Between [2]policy.Clause
	// Message says which of them wins.
	Message string
}

func overlaps(d Demand) (all []Overlap) {
	winner := d.Last(Stake.Gives)
	for _, s := range d.Stakes {
		if !s.Gives() || s.Interim || s.Rule.Order == winner.Rule.Order {
			continue
		}
		outcome := "both set " + MarkText(s.Mark, s.Value)
		if s.Value != winner.Value {
			outcome = "the later wins, with " + MarkText(s.Mark, winner.Value) + " over " + MarkText(s.Mark, s.Value)
		}
		between := [2]policy.Clause{s.Rule.Clause, winner.Rule.Clause}
		all = append(all, Overlap{between, fmt.Sprintf("%s and %s overlap: %s", between[0], between[1], outcome)})
	}
	return all
}

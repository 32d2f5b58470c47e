package planner

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Plan is what a touch would do to a stored node.
type Plan struct {
	// Write is whether the touch would change the node or its ledger.
	Write bool
	// Changes is what the touch would do to taints and labels.
	Changes []Change
	// Limited holds the taints that are due, but that come only with a touch that grants them.
	// One that several rules give is listed for each.
	Limited []Change
	// Queued holds the taints that are due once the node has a place, and Places the rules in whose rolls it has one.
	Queued []Change
	Places []policy.Clause
	// Emptying holds the NoExecute taints for which a [Touch] is to say when their pods have gone.
	Emptying []Change

	// Initializing is whether the node is, as opposed to running.
	Initializing bool
	// Finishing is whether the node is unfinished, or has the pending taint.
	Finishing bool
	// Waits is what rules are waiting for, once the touch is made.
	Waits []Wait
	// Recheck is when time alone next changes the plan, or the zero time.
	Recheck time.Time
	// Interrupted is for the next [Touch] of the node.
	Interrupted []string

	// Matched holds the rules and guards that select the node, and Released the rules that have a taint released on it.
	Matched, Released []policy.Clause
	// Evicted holds the rules whose NoExecute backfill has given to the node.
	Evicted []policy.Clause
	// InScope holds the capped rules that could apply, and Tainting those whose taints the node has or is due.
	InScope, Tainting []policy.Clause

	// Findings is what Warn rules would do.
	Findings []Change
	// Overlaps describes marks that two rules declare.
	Overlaps []string
	Problems []Problem
}

// PlanNode says what is due on a node, whether or not the policy is paused. It grants no limited taint.
func PlanNode(p *policy.Policy, world World, node *corev1.Node) Plan {
	return PlanTouch(p.Resume(), world, node, Touch{})
}

// PlanTouch predicts what the mutating webhook does with a touch.
func PlanTouch(p *policy.Policy, world World, node *corev1.Node, t Touch) Plan {
	r := touchOf(p, world, node, t.under(p))
	o := run(r)
	stored, after := o.before.marks, o.after
	plan := Plan{
		Changes: o.moved.changes(stored, stored, after.marks), Limited: limited(o.moved.waiting, after),
		Queued: after.progress.queued, Places: after.progress.places, Emptying: after.progress.emptying,
		Initializing: o.may.initializing, Finishing: awaitsFinishing(node),
		Waits: after.progress.waits, Recheck: after.progress.recheck, Interrupted: after.progress.interrupted,
		InScope: after.inScope, Overlaps: after.progress.overlaps, Findings: simulateWarnRules(r, o).changes, Problems: problemsOf(after),
	}
	plan.Tainting = tainting(p, o.before.state, after.demands, slices.Concat(plan.Limited, plan.Queued))
	_, strayTouch := node.Annotations[names.Touch]
	plan.Write = len(plan.Changes) > 0 || o.ledgerChanged || strayTouch

	for clause, v := range after.verdicts() {
		if v.Applies() {
			plan.Matched = append(plan.Matched, clause)
		}
	}
	for _, m := range sortedMarks(after.demands) {
		d, e := after.demands[m], after.ledger.Entries[m]
		plan.Overlaps = append(plan.Overlaps, overlaps(d)...)
		if e.Evicted {
			plan.Evicted = appendNew(plan.Evicted, ruleNamed(e.Rule))
			plan.Evicted = appendNew(plan.Evicted, givers(d, func(*policy.Rule) bool { return true })...)
		}
		if d.released(e, world.Now) {
			plan.Released = appendNew(plan.Released, ruleNamed(e.Rule))
			plan.Recheck = times.Earliest(plan.Recheck, d.releaseEnd(e.Release))
			if !d.releaseEnd(e.Release).IsZero() { // The node keeps its place, since it gets the taint back.
				plan.Tainting = appendNew(plan.Tainting, givers(d, (*policy.Rule).Capped)...)
			}
		}
	}
	return plan
}

// givers returns those of the rules that give a mark which pass a test.
func givers(d demand, test func(*policy.Rule) bool) (all []policy.Clause) {
	for _, c := range d.claims {
		if c.gives() && test(c.rule) {
			all = append(all, c.rule.Clause)
		}
	}
	return all
}

// limited lists the taints that wait for backfill, but for those that a stage withholds.
func limited(waiting []Change, v *version) (all []Change) {
	for _, c := range waiting {
		m := taint.IDOf(c.Taint)
		if !slices.Contains(v.progress.withheld, withheld{m, c.By}) {
			c.Drains = isPartOfDrain(v.demands[m], c.By)
			c.Returns = c.Returns || c.Drains && slices.ContainsFunc(waiting, func(other Change) bool {
				return other.Returns && other.By == c.By && other.Taint.Key == m.Key
			})
			all = append(all, c)
		}
	}
	return all
}

// tainting returns the capped rules whose taints the node has, or is due. A taint that is yet to be taken off counts.
func tainting(p *policy.Policy, stored state, demands map[mark]demand, due []Change) (all []policy.Clause) {
	count := func(rule *policy.Rule) {
		if rule != nil && rule.Capped() {
			all = appendNew(all, rule.Clause)
		}
	}
	for _, t := range stored.marks.taints {
		m := taint.IDOf(t)
		if e := stored.ledger.Entries[m]; e.Ours() {
			count(p.Rules.Named(e.Rule))
		}
		for _, c := range demands[m].claims {
			count(c.rule)
		}
	}
	for _, c := range due {
		count(p.Rules.Named(c.By.Name))
	}
	return all
}

func overlaps(d demand) (all []string) {
	winner := d.last(claim.gives)
	for _, c := range d.claims {
		switch {
		case !c.gives() || c.rule.Order == winner.rule.Order:
		case c.Value == winner.Value:
			all = append(all, fmt.Sprintf("%s and %s overlap: both set %s", c.rule.Clause, winner.rule.Clause, markText(c.Mark, c.Value)))
		default:
			all = append(all, fmt.Sprintf("%s and %s overlap: the later wins, with %s over %s",
				c.rule.Clause, winner.rule.Clause, markText(c.Mark, winner.Value), markText(c.Mark, c.Value)))
		}
	}
	return all
}

package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Plan is what a touch would do to a stored node.
type Plan struct {
	// Write is whether the touch would change the node or its ledger.
	Write bool
	// Changes is what the touch would do to taints and labels.
	Changes []Change
	// Evictions are the NoExecute taints that are due, but that the touch leaves
	// out because backfill must pace them.
	Evictions []Change
	// Evicted names the rules whose NoExecute backfill has given to the node.
	Evicted []string

	// Initializing is whether the node is, as opposed to running.
	Initializing bool
	// Finishing is whether the node is unfinished, or has the pending taint. A pause does not stop its touch.
	Finishing bool
	// Matched names the rules and guards that select the node.
	Matched []string
	// Released names the rules that have a taint released on the node.
	Released []string
	// Recheck is when time alone next changes the plan, or the zero time.
	Recheck time.Time

	// Findings is what Warn rules would do.
	Findings []Change
	// Overlaps describes marks that two rules declare.
	Overlaps []string
	Problems []Problem

	// Edits and Paced are Changes and Evictions with their parts kept apart.
	Edits, Paced []Edit
	// Capped holds the other taints that are due, but that the touch leaves out because their rule may be held.
	Capped []Edit
	// Waits is what rules are waiting for, once the touch is made.
	Waits []Wait
	// Interrupted is for the next [Touch] of the node.
	Interrupted []string

	// matched, released and frozen are for a Tally, which must not take a name for a kind.
	matched, released []policy.Clause
	// inScope holds the rules with maxNodes that could apply, and tainting those whose taints the node has or is due.
	inScope, tainting []policy.Clause
	frozen            []freeze
}

// freeze is why a clause is frozen on a node.
type freeze struct {
	clause policy.Clause
	cause  string
}

func planTouch(p *policy.Policy, world World, node *corev1.Node, t Touch) outcome {
	r := newRequest(p, world, Write{Old: node, New: node})
	r.touch, r.unchanged = t.under(p), true
	return run(r)
}

// PlanNode predicts a touch that brings no limited taint.
func PlanNode(p *policy.Policy, world World, node *corev1.Node) Plan {
	return PlanTouch(p, world, node, Touch{})
}

// PlanTouch predicts what the mutating webhook does with a touch.
func PlanTouch(p *policy.Policy, world World, node *corev1.Node, t Touch) Plan {
	o := planTouch(p, world, node, t)
	plan := Plan{
		Edits: o.edits(), Problems: o.problems(), Waits: o.waits, Recheck: o.nextChange(world.Now), Initializing: o.may.initializing,
		frozen: o.freezes(), inScope: o.after.inScope, tainting: o.tainting(), Finishing: awaitsFinishing(node),
	}
	plan.Paced, plan.Capped = o.due()
	for _, d := range o.after.delays {
		if d.interrupted != "" {
			plan.Interrupted = append(plan.Interrupted, d.interrupted)
		}
	}
	plan.Changes, plan.Evictions = Changes(plan.Edits), Changes(plan.Paced)
	plan.Findings = simulateWarnRules(o).changes
	_, strayTouch := node.Annotations[names.Touch]
	plan.Write = len(plan.Edits) > 0 || o.ledgerChanged || strayTouch

	for clause, v := range o.after.verdicts() {
		if v.Applies() {
			plan.Matched, plan.matched = append(plan.Matched, clause.Name), append(plan.matched, clause)
		}
	}
	for _, m := range sortedMarks(o.after.demands) {
		plan = plan.withMark(o.after.demands[m], o.next.ledger.Entries[m], world.Now)
	}
	return plan
}

func (plan Plan) withMark(d demand, e ledger.Entry, now time.Time) Plan {
	plan.Overlaps = append(plan.Overlaps, overlaps(d)...)
	if e.Timer.Until.After(now) {
		plan.Recheck = times.Earliest(plan.Recheck, e.Timer.Until)
	}
	if e.Evicted {
		plan.Evicted = appendNew(plan.Evicted, e.Rule)
	}
	if d.released(e, now) {
		plan.Released, plan.released = appendNew(plan.Released, e.Rule), appendNew(plan.released, ruleNamed(e.Rule))
		plan.Recheck = times.Earliest(plan.Recheck, d.releaseEnd(e.Release))
	}
	return plan
}

// tainting returns the rules with maxNodes whose taints the node has, or is due. A taint that is yet to be taken off counts.
func (o outcome) tainting() (all []policy.Clause) {
	count := func(rule *policy.Rule) {
		if rule != nil && rule.MaxNodes != nil {
			all = appendNew(all, rule.Clause)
		}
	}
	for _, t := range o.stored.marks.taints {
		m := taint.IDOf(t)
		if e := o.stored.ledger.Entries[m]; e.Ours() {
			count(o.policy.Rules.Named(e.Rule))
		}
		for _, c := range o.after.demands[m].claims {
			count(c.rule)
		}
	}
	for _, e := range o.waiting {
		count(o.policy.Rules.Named(e.By.Name))
	}
	slices.SortFunc(all, func(a, b policy.Clause) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func overlaps(d demand) (all []string) {
	applies := func(c claim) bool { return c.standing == live && !c.Once }
	winner := d.last(applies)
	for _, c := range d.claims {
		switch {
		case !applies(c) || c.rule.Order == winner.rule.Order:
		case c.Value == winner.Value:
			all = append(all, fmt.Sprintf("%s and %s overlap: both set %s", c.rule.Clause, winner.rule.Clause, markText(c.Mark, c.Value)))
		default:
			all = append(all, fmt.Sprintf("%s and %s overlap: the later wins, with %s over %s",
				c.rule.Clause, winner.rule.Clause, markText(c.Mark, winner.Value), markText(c.Mark, c.Value)))
		}
	}
	return all
}

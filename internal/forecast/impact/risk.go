package impact

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// risks says in which ways the edit is risky. Each is a reason to have it confirmed.
func (r *Report) risks(ctx context.Context) (all []string) {
	if len(r.Weakened) > 0 {
		all = append(all, fmt.Sprintf("it weakens protection (%s)", r.Weakened[0]))
	}
	limit, nodes := r.before.Policy.ConfirmAbove, len(r.Edited.Nodes.Names())
	if limit != nil {
		all = append(all, raises(*limit, r.Edited.Policy, nodes))
	}
	// What a forecast has found before it was cut short will happen, and it may be enough.
	if r.before.whole {
		e := r.effect()
		all = append(all, r.deselects(), r.surprises(ctx), e.closes(),
			e.evicts(), e.strips(), e.exceeds(limit, nodes), r.takesLastNode())
	}
	return slices.DeleteFunc(all, func(reason string) bool { return reason == "" })
}

// deselects catches a typo in a selector.
func (r *Report) deselects() string {
	if !r.Edited.whole {
		return ""
	}
	selecting := func(o Outlook) sets.Set[policy.Clause] {
		all := sets.New[policy.Clause]()
		for _, node := range o.Outcomes {
			for _, s := range node.Selection {
				all.Insert(s.Clause)
			}
		}
		return all
	}
	before, after := selecting(r.before), selecting(r.Edited)
	for _, rule := range r.before.Policy.Shown().Rules.All {
		if !rule.Warn && before.Has(rule.Clause) && !after.Has(rule.Clause) &&
			r.Edited.Policy.Rules.Named(rule.Clause.Name) != nil {
			return fmt.Sprintf("%s selected some nodes, and would select none", rule.Clause)
		}
	}
	return ""
}

func (r *Report) surprises(ctx context.Context) string {
	now := slices.DeleteFunc(r.Edited.mismatches(ctx), func(m mismatch) bool { return m.misplaced })
	if len(now) == 0 {
		return ""
	}
	before := r.before.mismatches(ctx)
	for _, m := range now {
		known := slices.ContainsFunc(before, func(old mismatch) bool {
			return old.pool == m.pool && old.taint == m.taint && !old.misplaced
		})
		if !known && ctx.Err() == nil {
			return fmt.Sprintf("rule %q gives new nodes %s, which Karpenter NodePool %q does not declare, "+
				"so Karpenter would launch node after node", m.rule, m.taint, m.pool)
		}
	}
	return ""
}

func (r *Report) takesLastNode() string {
	if len(r.Nodes) == 0 {
		return ""
	}
	missing := r.Edited.missingAtEnd()
	if missing == "" || r.before.missingAtEnd() != "" {
		return ""
	}
	return "it takes the last node that taintkeeper's own pods could use, unless the chart's values get " + missing
}

// effect is what an edit does to the taints of running nodes, at once or later, beyond what was due anyway.
type effect struct {
	// changes has a list for each node that has any. queued counts the other nodes, which wait for a place.
	changes [][]planner.Change
	queued  int
	// running counts the nodes that are running, changed or not, and any that were not planned.
	running int
}

func (r *Report) effect() effect {
	e := effect{running: r.Edited.scope.others + len(r.Edited.scope.names)}
	for _, o := range r.Edited.Outcomes {
		if o.New {
			e.running--
			continue
		}
		before := r.before.Of(o.Name)
		byTheEdit := func(changes []planner.Change, due ...[]planner.Change) []planner.Change {
			return slices.DeleteFunc(slices.Clone(changes), func(c planner.Change) bool {
				return c.IsLabel() || r.Edited.hides(c) || dueAnyway(slices.Concat(due...), c)
			})
		}
		if changes := byTheEdit(o.Changes, before.Changes); len(changes) > 0 {
			e.changes = append(e.changes, changes)
		} else if len(byTheEdit(planner.Changes(o.Queued), before.Changes, planner.Changes(before.Queued))) > 0 {
			e.queued++
		}
	}
	return e
}

// count returns how many nodes have a change that passes the test.
func (e effect) count(test func(planner.Change) bool) (nodes int) {
	for _, changes := range e.changes {
		if slices.ContainsFunc(changes, test) {
			nodes++
		}
	}
	return nodes
}

func (e effect) closes() string {
	n := e.count(func(c planner.Change) bool {
		return c.Action == planner.Add && c.Taint.Effect == corev1.TaintEffectNoSchedule
	})
	if n <= 2 || 2*n <= e.running {
		return ""
	}
	return fmt.Sprintf("it closes %d of %s with NoSchedule", n, plaintext.Count(e.running, "running node"))
}

func evicts(c planner.Change) bool { return c.Action != planner.Remove && c.IsNoExecute() }

func (e effect) evicts() string {
	n := e.count(evicts)
	if n <= 1 || 10*n <= e.running {
		return ""
	}
	return fmt.Sprintf("it gives NoExecute to %d of %s", n, plaintext.Count(e.running, "running node"))
}

// strips is about the taints that taintkeeper did not add.
func (e effect) strips() string {
	for _, way := range []struct {
		reason planner.Reason
		text   string
	}{
		{planner.Undeclared, "it makes authoritative remove taints from "},
		{planner.KeptOff, "it makes absent remove taints from "},
		{planner.Adopted, "it ends a rule that had adopted taints, and so removes them from "},
	} {
		if n := e.count(func(c planner.Change) bool { return c.Reason == way.reason }); n > 0 {
			return way.text + plaintext.Count(n, "node")
		}
	}
	return ""
}

func (e effect) exceeds(confirmAbove *intstr.IntOrString, nodes int) string {
	n := len(e.changes) + e.queued
	if confirmAbove == nil || n <= scaled(*confirmAbove, nodes) {
		return ""
	}
	return fmt.Sprintf("it changes taints on %s, and confirmAbove allows %d",
		plaintext.Count(n, "running node"), scaled(*confirmAbove, nodes))
}

func scaled(limit intstr.IntOrString, nodes int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(&limit, nodes, false) // Parse has checked the value.
	return n
}

func raises(limit intstr.IntOrString, edited *policy.Policy, nodes int) string {
	if edited.ConfirmAbove == nil {
		return "it drops confirmAbove"
	}
	now := *edited.ConfirmAbove
	if now.Type == limit.Type {
		nodes = 100 // Two percentages differ even where they round to the same count today.
	}
	if scaled(now, nodes) > scaled(limit, nodes) {
		return fmt.Sprintf("it raises confirmAbove from %s to %s", &limit, &now)
	}
	return ""
}

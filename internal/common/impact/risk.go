package impact

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// risks says in which ways the edit is risky, other than by weakening protection. Each is a reason to have it confirmed.
func (report *Report) risks(ctx context.Context, current *policy.Policy, c Cluster) []string {
	all := []string{deselected(report.Policy, current, report.scope), surprises(ctx, report.Policy.Shown(), current.Shown(), c)}
	limit := current.ConfirmAbove
	if limit != nil {
		all = append(all, raises(*limit, report.Policy, len(c.Nodes.Names())))
	}
	changes, nodes := report.changes(c), report.Counts.Nodes+report.scope.others
	if len(changes.tooWide(limit, nodes)) > 0 && changes.mayBeDue(report.Policy, current) { // Only then is it worth planning every node once more.
		changes.leaveOut(report.scope.plan(ctx, current, c.World).Plans)
	}
	if ctx.Err() == nil { // A share of only some nodes would mean nothing.
		all = append(append(all, changes.tooWide(limit, nodes)...), report.takesLastNode(c))
	}
	return withoutEmpty(all)
}

func withoutEmpty(reasons []string) []string {
	return slices.DeleteFunc(reasons, func(reason string) bool { return reason == "" })
}

// deselected catches a typo in a selector.
func deselected(edited, current *policy.Policy, nodes Nodes) string {
	rules := edited.Reselected(current)
	if len(rules) == 0 {
		return ""
	}
	before, after := sets.New[policy.Clause](), sets.New[policy.Clause]()
	for node := range All(nodes) {
		addSelecting(before, current, node)
		addSelecting(after, edited, node)
	}
	for _, rule := range rules {
		if before.Has(rule) && !after.Has(rule) {
			return fmt.Sprintf("%s selected some nodes, and would select none", rule)
		}
	}
	return ""
}

func addSelecting(rules sets.Set[policy.Clause], p *policy.Policy, node *corev1.Node) {
	for _, rule := range p.Rules.Candidates(node.Name, node.Labels) {
		if p.Selects(rule.Clause, node) {
			rules.Insert(rule.Clause)
		}
	}
}

func surprises(ctx context.Context, edited, current *policy.Policy, c Cluster) string {
	now := Surprises(edited, c.Pools, Each(ctx, c.Nodes, edited))
	if len(now) == 0 {
		return ""
	}
	before := Surprises(current, c.Pools, Each(ctx, c.Nodes, current))
	if ctx.Err() != nil { // Some of the pools' nodes have been left out.
		return ""
	}
	for _, s := range now {
		if !slices.ContainsFunc(before, func(old Surprise) bool { return old.Pool == s.Pool && old.Taint == s.Taint }) {
			return fmt.Sprintf("rule %q gives new nodes %s, which Karpenter NodePool %q does not declare, so Karpenter would launch node after node", s.Rule, s.Taint, s.Pool)
		}
	}
	return ""
}

func (report *Report) takesLastNode(c Cluster) string {
	if len(report.Nodes) == 0 {
		return ""
	}
	missing := pods.MissingTolerations(c.Own, report.nodesAfter(c.Nodes))
	if missing == "" || pods.MissingTolerations(c.Own, All(c.Nodes)) != "" {
		return ""
	}
	return "it takes the last node that taintkeeper's own pods could use, unless the chart's values get " + missing
}

// changes is what an edit does to the taints of running nodes. Taints that are held are not in it.
type changes struct {
	byNode map[string][]planner.Change
	// running counts the nodes that are running, changed or not.
	running int
}

func (report *Report) changes(c Cluster) changes {
	found := changes{byNode: map[string][]planner.Change{}, running: report.running}
	for _, n := range report.Nodes {
		if !n.isNew {
			found.byNode[n.Name] = slices.DeleteFunc(slices.Clone(n.Changes), planner.Change.IsLabel)
		}
	}
	for name, waits := range report.Waits {
		if later := report.putOff(waits, c.World.Now, c.Nodes, name); later != nil {
			found.byNode[name] = append(found.byNode[name], later...)
		}
	}
	return found
}

// mayBeDue is false if every change adds a taint whose key is new in the edited policy.
func (c changes) mayBeDue(edited, current *policy.Policy) bool {
	fresh := policy.NewKeys(current, edited)
	return c.count(func(e planner.Change) bool { return e.Action != planner.Add || !fresh.Has(e.Taint.Key) }) > 0
}

// leaveOut drops what backfill was going to do anyway.
func (c changes) leaveOut(plans []schedule.NodePlan) {
	for _, n := range plans {
		c.byNode[n.Name] = slices.DeleteFunc(c.byNode[n.Name], func(e planner.Change) bool {
			return slices.ContainsFunc(n.Changes, func(due planner.Change) bool { return due.Action == e.Action && due.Taint == e.Taint })
		})
	}
}

// tooWide gives the reasons why the changes are risky, in a cluster of so many nodes. Fewer changes never give more reasons.
func (c changes) tooWide(confirmAbove *intstr.IntOrString, nodes int) []string {
	all := []string{c.closes(), c.evicts(), c.strips()}
	if confirmAbove != nil {
		all = append(all, c.exceeds(scaled(*confirmAbove, nodes)))
	}
	return withoutEmpty(all)
}

// putOff returns the taints that a node gets once a for has passed which this edit starts.
func (report *Report) putOff(waits []planner.Wait, now time.Time, nodes Nodes, name string) (all []planner.Change) {
	for _, w := range waits {
		if w.Phase != planner.Starting || now.Sub(w.Since) >= time.Second {
			continue
		}
		node := nodes.Get(name, policy.None())
		if node == nil {
			return nil
		}
		for _, d := range report.Policy.Declarations(node) {
			if d.Rule == w.Rule && taint.Index(node.Spec.Taints, taint.IDOf(d.Taint)) < 0 {
				all = append(all, planner.Change{Action: planner.Add, Taint: d.Taint})
			}
		}
	}
	return all
}

// count returns how many nodes have an edit that passes the test.
func (c changes) count(test func(planner.Change) bool) (nodes int) {
	for _, edits := range c.byNode {
		if slices.ContainsFunc(edits, test) {
			nodes++
		}
	}
	return nodes
}

func (c changes) closes() string {
	n := c.count(func(e planner.Change) bool {
		return e.Action == planner.Add && e.Taint.Effect == corev1.TaintEffectNoSchedule
	})
	if n <= 2 || 2*n <= c.running {
		return ""
	}
	return fmt.Sprintf("it closes %d of %s with NoSchedule", n, plaintext.Count(c.running, "running node"))
}

func (c changes) evicts() string {
	n := c.count(func(e planner.Change) bool {
		return e.Action != planner.Remove && e.Taint.Effect == corev1.TaintEffectNoExecute
	})
	if n <= 1 || 10*n <= c.running {
		return ""
	}
	return fmt.Sprintf("it gives NoExecute to %d of %s", n, plaintext.Count(c.running, "running node"))
}

func (c changes) strips() string {
	for _, by := range [][2]string{{string(planner.Undeclared), "authoritative"}, {string(planner.KeptOff), "absent"}} {
		if n := c.count(func(e planner.Change) bool { return string(e.Reason) == by[0] }); n > 0 {
			return "it makes " + by[1] + " remove taints from " + plaintext.Count(n, "node")
		}
	}
	return ""
}

func (c changes) exceeds(most int) string {
	n := c.count(func(planner.Change) bool { return true })
	if n <= most {
		return ""
	}
	return fmt.Sprintf("it changes taints on %s, and confirmAbove allows %d", plaintext.Count(n, "running node"), most)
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

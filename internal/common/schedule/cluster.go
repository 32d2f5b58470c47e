package schedule

import (
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// ClusterPlan is what a whole run of backfill would do, once any pause is over.
type ClusterPlan struct {
	Summary
	// Plans has one for every node, in the order of their names.
	Plans []NodePlan
	Rolls []Roll
}

// NodePlan is one node's part of a [ClusterPlan].
type NodePlan struct {
	Name string
	// Plan is of a touch that grants nothing.
	Plan planner.Plan
	// Changes is all that backfill would do, once the node has had its turn.
	Changes []planner.Change
	// Held is the taints that are due, but whose rule has more nodes than its limit.
	Held []planner.Change
	// Paced is whether the node has to wait for a turn.
	Paced bool
}

// PlanCluster plans all the nodes of a cluster. Limits that are percentages count
// the nodes that it is given, so it must be given them all.
func PlanCluster(p *policy.Policy, world planner.World, nodes iter.Seq[*corev1.Node]) ClusterPlan {
	return PlanAmong(p, world, nodes, 0)
}

// PlanAmong plans some of the nodes of a cluster, given how many others there are. It is right for the rules that select none of those.
func PlanAmong(p *policy.Policy, world planner.World, nodes iter.Seq[*corev1.Node], others int) ClusterPlan {
	var all []NodePlan
	p = p.Resume()
	tally, limited := NewTally(p), map[string]*corev1.Node{}
	tally.others = others
	for node := range nodes {
		plan := planner.PlanNode(p, world, node)
		tally.Set(node.Name, plan)
		all = append(all, NodePlan{Name: node.Name, Plan: plan, Changes: plan.Changes})
		if len(plan.Limited)+len(plan.Queued) > 0 {
			limited[node.Name] = node
		}
	}
	slices.SortFunc(all, func(a, b NodePlan) int { return strings.Compare(a.Name, b.Name) })
	rolls, placing := planRolls(p, tally, all)
	for i := range all {
		n, touch := &all[i], placing[all[i].Name]
		free, held := tally.Split(n.Plan.Limited)
		free = append(free, touch.Grant...)
		n.Held = slices.CompactFunc(slices.DeleteFunc(append(held, n.Held...), isInterim), func(a, b planner.Change) bool { return a.Taint == b.Taint })
		n.Paced = slices.ContainsFunc(free, NeedsTurn)
		if len(free) == 0 {
			continue
		}
		n.Changes = planner.PlanTouch(p, world, limited[n.Name], planner.Touch{Grant: free, Place: touch.Place}).Changes
		for j, c := range n.Changes {
			n.Changes[j].Drains = allDrain(p, free, c)
		}
	}
	return ClusterPlan{tally.Summary(), all, rolls}
}

// allDrain reports whether a change comes by a drain, with no other rule that could give its taint regardless of budgets.
func allDrain(p *policy.Policy, free []planner.Change, c planner.Change) (drains bool) {
	for _, due := range free {
		if idOf(due) != idOf(c) {
			continue
		}
		if !due.Drains || due.By != c.By && p.Rules.Named(due.By.Name).Drain.EvictOnTimeout {
			return false
		}
		drains = true
	}
	return drains
}

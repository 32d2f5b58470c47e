package planner

import (
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

// ClusterPlan is what a whole run of backfill would do.
type ClusterPlan struct {
	Summary
	// Plans has one for every node, in the order of their names.
	Plans []NodePlan
}

// NodePlan is one node's part of a [ClusterPlan].
type NodePlan struct {
	Name string
	// Plan is of a touch that brings no NoExecute.
	Plan Plan
	// Edits is all that backfill would do, once the node has had its turn for NoExecute.
	Edits []Edit
	// Held is the taints that are due, but whose rule has more nodes than its limit.
	Held []Edit
	// Paced is whether the node has to wait for a turn.
	Paced bool
}

// PlanCluster plans all the nodes of a cluster. Limits that are percentages count
// the nodes that it is given, so it must be given them all.
func PlanCluster(p *policy.Policy, world World, nodes iter.Seq[*corev1.Node]) ClusterPlan {
	var c ClusterPlan
	tally, waiting := NewTally(p), map[string]*corev1.Node{}
	for node := range nodes {
		plan := PlanNode(p, world, node)
		tally.Set(node.Name, plan)
		c.Plans = append(c.Plans, NodePlan{Name: node.Name, Plan: plan, Edits: plan.Edits})
		if len(plan.Paced)+len(plan.Capped) > 0 {
			waiting[node.Name] = node
		}
	}
	for i := range c.Plans {
		n := &c.Plans[i]
		paced, heldPaced := tally.Split(n.Plan.Paced)
		capped, heldCapped := tally.Split(n.Plan.Capped)
		// The fence of a drain is only a step on the way.
		n.Held = slices.Concat(heldPaced, slices.DeleteFunc(heldCapped, func(e Edit) bool { return e.Drains }))
		n.Paced = len(paced) > 0
		if len(paced)+len(capped) == 0 {
			continue
		}
		n.Edits = PlanTouch(p, world, waiting[n.Name], Touch{NoExecute: Taints(paced), Capped: Taints(capped)}).Edits
		for i, e := range n.Edits {
			n.Edits[i].Drains = slices.ContainsFunc(paced, func(due Edit) bool { return due.Drains && due.Taint == e.Taint })
		}
	}
	slices.SortFunc(c.Plans, func(a, b NodePlan) int { return strings.Compare(a.Name, b.Name) })
	c.Summary = tally.Summary()
	return c
}

// Taints returns the taint of each edit that is not of a label.
func Taints(edits []Edit) (all []corev1.Taint) {
	for _, e := range edits {
		if !e.IsLabel() {
			all = append(all, e.Taint)
		}
	}
	return all
}

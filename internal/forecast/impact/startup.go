package impact

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior/until"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// This file is about nodes that are yet to register, and about taintkeeper's own pods.

// samples returns one of each kind among some nodes, as it would be without taintkeeper.
// Nodes are of a kind if the same rules select them, and they are the same sort of machine.
func (o Outlook) samples(nodes iter.Seq[*corev1.Node], groupOf func(*corev1.Node) string) map[string][]*corev1.Node {
	byGroup, seen := map[string][]*corev1.Node{}, sets.New[string]()
	for node := range nodes {
		group := groupOf(node)
		if group == "" {
			continue
		}
		kind := fmt.Append(nil, group, " ", node.Labels[corev1.LabelInstanceTypeStable], " ",
			node.Labels[corev1.LabelArchStable])
		for _, s := range o.Of(node.Name).Selection {
			kind = strconv.AppendBool(append(append(kind, 0), s.Clause.Name...), s.Applies)
		}
		if !seen.Has(string(kind)) {
			seen.Insert(string(kind))
			byGroup[group] = append(byGroup[group], planner.AsSelected(node))
		}
	}
	return byGroup
}

// newborn returns a node that has only just registered, and that no webhook has seen yet.
func (o Outlook) newborn(name string, set labels.Set, taints []corev1.Taint) *corev1.Node {
	birth := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	taints = slices.DeleteFunc(slices.Clone(taints), func(t corev1.Taint) bool { return t.MatchTaint(&birth) })
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set, CreationTimestamp: metav1.NewTime(o.World.Now)},
		Spec:       corev1.NodeSpec{Taints: append(taints, birth)},
	}
}

// EndlessWaits warns of each rule that would wait, on a new node, for a
// DaemonSet that the policy's own taints keep off.
func (o Outlook) EndlessWaits(ctx context.Context) []string {
	if len(o.Policy.Needs.DaemonSets) == 0 {
		return nil
	}
	var nodes []*corev1.Node
	for _, like := range o.samples(forecast.Each(ctx, o.scope, o.Policy),
		func(*corev1.Node) string { return "all" })["all"] {
		nodes = append(nodes, o.newborn(like.Name, like.Labels, like.Spec.Taints))
		nodes[len(nodes)-1].Status = like.Status
	}
	byRule := map[policy.Clause]string{}
	tell := func(s planner.Status) {
		if s.Blocked && o.Policy.Shows(s.Rule.Name) {
			byRule[s.Rule] = "new nodes stay closed: " + s.String()
		}
	}
	for _, rule := range o.Policy.Rules.All {
		if rule.Warn || len(rule.Needs.DaemonSets) == 0 {
			continue
		}
		name, set := rule.Example() // Its pool may have no node now.
		nodes = append(nodes, o.newborn(name, set, nil))
		for _, name := range rule.Needs.DaemonSets { // Its when may hold on none of these nodes.
			d, err := o.World.Workloads.DaemonSet(name, &corev1.Node{})
			for _, w := range rule.Wants {
				t := w.Mark.With(w.Value)
				if err == nil && w.Once && pods.Untolerated(d.Template.Tolerations, []corev1.Taint{t}) != nil {
					tell(planner.Status{
						Rule: rule.Clause, Blocked: true, Message: "waits for DaemonSet " + name + until.KeptOffBy(t),
					})
				}
			}
		}
	}
	for _, node := range nodes {
		for _, s := range planner.PlanNode(o.Policy, o.World, node).Statuses {
			tell(s)
		}
	}
	return slices.Sorted(maps.Values(byRule))
}

// missingTolerations is what taintkeeper's own pods would need, with every node as a function makes it.
func (o Outlook) missingTolerations(change func(*corev1.Node) *corev1.Node) string {
	return pods.MissingTolerations(o.Own, func(yield func(*corev1.Node) bool) {
		for node := range forecast.All(o.Nodes) {
			if !yield(change(node)) {
				return
			}
		}
	})
}

// Placement warns if, in the end, no node could take one of taintkeeper's own pods.
func (o Outlook) Placement() []string {
	if missing := o.missingAtEnd(); missing != "" {
		return []string{
			"with this policy no node can take a new taintkeeper pod; add this toleration to the chart's values:",
			missing,
		}
	}
	return o.ColdStart()
}

// ColdStart warns if, with every node new, taintkeeper could not start until it had itself taken a taint off.
func (o Outlook) ColdStart() []string {
	if o.Policy.Shown().Using(func(r *policy.Rule) bool { return r.EndedBy != "" || r.Absent != nil }) == nil {
		return nil
	}
	missing := o.missingTolerations(func(node *corev1.Node) *corev1.Node {
		var atFirst []planner.Change
		for _, s := range o.Of(node.Name).Selection {
			rule := o.Policy.Rules.Named(s.Clause.Name)
			if rule == nil || rule.Warn {
				continue
			}
			for _, t := range planner.AsSelected(node).Spec.Taints {
				if rule.KeepsOff(taint.IDOf(t)) {
					atFirst = append(atFirst, planner.Change{Taint: t})
				}
			}
			for _, w := range rule.Wants {
				if w.Once && rule.EndedBy != "" {
					atFirst = append(atFirst, planner.Change{Taint: w.Mark.With(w.Value)})
				}
			}
		}
		return planner.Applied(o.end(node), atFirst)
	})
	if missing == "" {
		return nil
	}
	return []string{
		"a cold start can deadlock: new nodes have a taint that only taintkeeper takes off; add to the chart's values:",
		missing,
	}
}

// Package impact says what an edit of the policy will do, before it is
// made: it compares the forecasts of the two policies.
package impact

import (
	"context"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Cluster is what a policy is forecast on, live or saved.
type Cluster struct {
	World planner.World
	Nodes forecast.Nodes
	Objects
	// Own is how taintkeeper's own pods are placed, and Namespace is theirs.
	Own       *corev1.PodSpec
	Namespace string
	// Pools is Karpenter's NodePools. PoolsUnread says why they are not known, if they are not.
	Pools       watches.PoolList
	PoolsUnread error
}

// Objects shows a cluster's objects one at a time, so that they need never all be in memory.
// An empty name stands for all. Where one is given, others may be shown too.
type Objects interface {
	Pods(ctx context.Context, namespace, node string, use func(*corev1.Pod) error) error
	Budgets(ctx context.Context, use func(*policyv1.PodDisruptionBudget) error) error
	DaemonSets(ctx context.Context, use func(*appsv1.DaemonSet) error) error
	Workloads(ctx context.Context, kind *workloads.Kind, namespace, name string,
		use func(*workloads.Workload) error) error
	// Inform tells a judge of the namespaces and RuntimeClasses.
	Inform(ctx context.Context, judge *tolerations.Judge) error
}

// Outlook is the forecast of one policy on a cluster. For a team's policy it covers only the team's nodes.
type Outlook struct {
	Cluster
	*forecast.Forecast
	Policy *policy.Policy
	// Counts is of the nodes as they are now.
	Counts schedule.Summary
	// scope is the nodes that it covers.
	scope scope
	// whole is whether the forecast has come to its end for all of them.
	whole bool
	// missingAtEnd returns the tolerations that taintkeeper's own pods will need, if no node can take one.
	missingAtEnd func() string
}

// Outlook forecasts a policy. If ctx ends first, it covers the nodes that it got to.
func (c Cluster) Outlook(ctx context.Context, p *policy.Policy) Outlook {
	return c.outlook(ctx, p, scopeOf(p, c.Nodes))
}

func (c Cluster) outlook(ctx context.Context, p *policy.Policy, in scope) Outlook {
	f := forecast.Start(ctx, p, c.World, forecast.Forever, in, in.others)
	counts := f.Summary()
	counts.Rules = slices.DeleteFunc(counts.Rules, func(r schedule.RuleCounts) bool { return !p.Shows(r.Name) })
	o := Outlook{Cluster: c, Forecast: f.Run(ctx), Policy: p, Counts: counts, scope: in}
	if in.others > 0 && slices.ContainsFunc(o.Outcomes, o.dependsOnOtherNodes) {
		o.Forecast = forecast.Start(ctx, p, c.World, forecast.Forever, c.Nodes, 0).Run(ctx)
		own := sets.New(in.names...)
		o.Outcomes = slices.DeleteFunc(o.Outcomes, func(node *forecast.Outcome) bool { return !own.Has(node.Name) })
	}
	o.whole = ctx.Err() == nil
	o.missingAtEnd = sync.OnceValue(func() string { return o.missingTolerations(o.end) })
	return o
}

// dependsOnOtherNodes reports whether a limit of the main policy, which
// counts all nodes, decides about a key of the team's.
func (o Outlook) dependsOnOtherNodes(node *forecast.Outcome) bool {
	return slices.ContainsFunc(slices.Concat(node.Permitted, node.Held, node.Queued), func(n planner.Need) bool {
		return o.hides(n.Change) && o.Policy.Teams[o.Policy.Team].GrantsKey(n.Taint.Key)
	})
}

// end returns a node with the taints and labels that it ends up with.
func (o Outlook) end(node *corev1.Node) *corev1.Node {
	return planner.Applied(node, slices.DeleteFunc(slices.Clone(o.Of(node.Name).Changes), o.hides))
}

// hides reports whether a change is by the rule of a team that the policy does not know, or is not about.
func (o Outlook) hides(c planner.Change) bool { return !o.Policy.Shows(c.By.Name) }

// scope is some of a cluster's nodes, and how many others that has.
type scope struct {
	forecast.Nodes
	names  []string
	others int
}

func (s scope) Names() []string { return s.names }

// scopeOf returns all nodes for the main policy.
// For a team it returns its own, and any that has kept a taint of its after a relabel.
func scopeOf(p *policy.Policy, nodes forecast.Nodes) scope {
	s, grant := scope{Nodes: nodes}, p.Teams[p.Team]
	if grant == nil {
		s.names = nodes.Names()
		return s
	}
	for node := range forecast.All(nodes) {
		if grant.Selects(node.Name, planner.AsSelected(node).Labels) ||
			ledger.Decode(node.Annotations).Mentions(p.Shows) {
			s.names = append(s.names, node.Name)
		} else {
			s.others++
		}
	}
	return s
}

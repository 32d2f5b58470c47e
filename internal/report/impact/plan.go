package impact

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/input/userfiles"
	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/report/autoscalers"
	"github.com/taintkeeper/taintkeeper/internal/report/placement"
	"github.com/taintkeeper/taintkeeper/internal/report/replicas"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/state/workloads"
	"github.com/taintkeeper/taintkeeper/internal/tolerations"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// OfCluster reports on a policy against a live cluster, with the workloads that it would affect.
// It compares it with the current policy, which may be [policy.None].
func OfCluster(ctx context.Context, s *state.State, p, current *policy.Policy) (*Report, error) {
	s.ReadSources(ctx, p, current)
	if err := s.ReadNodes(ctx, p, current); err != nil {
		return nil, err
	}
	world := s.World()
	r := New(ctx, p, world, s.Nodes)
	// Somebody who may not read the Deployment is warned as for the chart's defaults.
	deployment, _ := replicas.Deployment(ctx, s.Cluster)
	pools, unread := s.Pools.Await(ctx)
	r.Compare(ctx, current, Cluster{world, s.Nodes, placement.Of(deployment), pools})
	r.Warnings = append(r.Warnings, slices.Concat(
		s.Sources.Problems(), r.Placement(placement.Of(deployment), s.Nodes), r.autoscalers(ctx, s.Nodes, pools, unread))...)

	a := NewAssessor(r, s.Nodes, s.Cluster.Namespace)
	r.Warnings = append(r.Warnings, tolerations.NotEnforced(ctx, s.Cluster, p, false)...)
	if err := a.judge.ReadNamespaces(ctx, s.Cluster); err != nil {
		r.Warnings = append(r.Warnings, "namespaces cannot be read, so toleratedBy is checked as if they had no labels: "+err.Error())
	}
	if len(r.Nodes) > 0 || !a.judge.Idle() {
		if err := a.readControllers(ctx, s.Cluster, metav1.ListOptions{}); err != nil {
			r.Warnings = append(r.Warnings, "disruption budgets or DaemonSets cannot be read, so they are not shown: "+err.Error())
		}
		if err := a.readPods(ctx, s.Cluster, metav1.ListOptions{}); err != nil {
			r.Warnings = append(r.Warnings, "pods cannot be read, so evictions are not shown: "+err.Error())
			return r, ctx.Err()
		}
	}
	r.PodImpact = a.PodImpact()
	return r, ctx.Err()
}

func (a *Assessor) readControllers(ctx context.Context, cluster kube.Cluster, o metav1.ListOptions) error {
	return errors.Join(
		kube.Each(ctx, cluster.PolicyV1().PodDisruptionBudgets(""), o, infallible(a.AddBudget)),
		kube.Each(ctx, cluster.AppsV1().DaemonSets(""), o, infallible(a.AddDaemonSet)))
}

func (a *Assessor) readPods(ctx context.Context, cluster kube.Cluster, o metav1.ListOptions) error {
	return kube.Each(ctx, cluster.CoreV1().Pods(""), o, infallible(a.Add))
}

func infallible[T any](use func(*T)) func(*T) error {
	return func(object *T) error { use(object); return nil }
}

// OfDump reports on a policy against saved nodes. The workloads are among them, unless they are given apart.
// It compares it with the current policy, unless that is nil.
func OfDump(ctx context.Context, p, current *policy.Policy, saved, apart *userfiles.Dump, own string) (*Report, error) {
	byName, err := saved.Nodes()
	if err != nil {
		return nil, err
	}
	nodes := Snapshot(byName)
	from := cmp.Or(apart, saved)
	agents, err := workloads.ReadSaved(from, p.Needs)
	if err != nil {
		return nil, err
	}
	pools, unread := autoscalers.SavedPools(saved, apart)
	world := planner.World{Now: time.Now(), Workloads: agents, Pools: pools}
	r := New(ctx, p, world, nodes)
	if current != nil {
		r.Compare(ctx, current, Cluster{world, nodes, placement.Default(), pools})
	}
	r.Warnings = append(r.Warnings, slices.Concat(r.Placement(placement.Default(), nodes), r.autoscalers(ctx, nodes, pools, unread))...)

	a := NewAssessor(r, nodes, own)
	_, namespaceErr := userfiles.Each(from, "Namespace", a.judge.AddNamespace)
	_, budgetErr := userfiles.Each(from, "PodDisruptionBudget", infallible(a.AddBudget))
	daemonSets, daemonErr := userfiles.Each(from, "DaemonSet", infallible(a.AddDaemonSet))
	found, err := userfiles.Each(from, "Pod", infallible(a.Add))
	if found+daemonSets > 0 || apart != nil {
		r.PodImpact = a.PodImpact()
	} else if len(r.Evictions()) > 0 {
		r.Warnings = append(r.Warnings, "no pods were given, so evictions are not shown; add --pods")
	}
	return r, errors.Join(namespaceErr, budgetErr, daemonErr, err, ctx.Err())
}

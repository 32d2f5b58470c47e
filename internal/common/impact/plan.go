package impact

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/common/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/replicas"
	"github.com/taintkeeper/taintkeeper/internal/common/state"
	"github.com/taintkeeper/taintkeeper/internal/common/workloads"
	"github.com/taintkeeper/taintkeeper/policy"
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
	r.leaveToTeams(ctx, current, world)
	// Somebody who may not read the Deployment is warned as for the chart's defaults.
	deployment, _ := replicas.Deployment(ctx, s.Cluster)
	pools, unread := s.Pools.Await(ctx)
	c := Cluster{world, s.Nodes, pods.OwnIn(deployment), pools}
	r.Compare(ctx, current, c)
	r.CheckEdit(ctx, current)
	r.Warnings = append(r.Warnings, s.Sources.Problems()...)
	r.CheckPlacement(ctx, c, unread)

	a := NewAssessor(r, s.Nodes, s.Cluster.Namespace)
	if admissionpolicy.NotEnforced(ctx, s.Cluster, p.Shown()) {
		r.Warnings = append(r.Warnings, admissionpolicy.ErrNotEnforced.Error())
	}
	r.Warnings = append(r.Warnings, a.readTemplates(ctx, s.Cluster)...)
	if len(r.Nodes) > 0 || !a.Judge.Idle() {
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

// readTemplates reads what toleratedBy is checked against, and warns of what cannot be read.
func (a *Assessor) readTemplates(ctx context.Context, cluster kube.Cluster) (warnings []string) {
	if a.Judge.Idle() {
		return nil
	}
	if err := a.Judge.Read(ctx, cluster); err != nil {
		warnings = append(warnings, "toleratedBy is checked without some namespaces' labels or RuntimeClasses: "+err.Error())
	}
	for _, kind := range workloads.Controllers {
		err := kind.Each(ctx, cluster, "", metav1.ListOptions{}, Infallible(func(w *workloads.Workload) { a.AddController(kind, w) }))
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("toleratedBy is not checked for a %s that has no pod: %v", kind.Name, err))
		}
	}
	return warnings
}

func (a *Assessor) readControllers(ctx context.Context, cluster kube.Cluster, o metav1.ListOptions) error {
	return errors.Join(
		kube.Each(ctx, cluster.PolicyV1().PodDisruptionBudgets(""), o, Infallible(a.AddBudget)),
		kube.Each(ctx, cluster.AppsV1().DaemonSets(""), o, Infallible(a.AddDaemonSet)))
}

func (a *Assessor) readPods(ctx context.Context, cluster kube.Cluster, o metav1.ListOptions) error {
	return kube.Each(ctx, cluster.CoreV1().Pods(""), o, Infallible(a.Add))
}

// Infallible fits a function to a reader that expects an error from it.
func Infallible[T any](use func(*T)) func(*T) error {
	return func(object *T) error { use(object); return nil }
}

// CheckPlacement warns where taintkeeper's own pods or an autoscaler would not fit the policy.
// unread says why the cluster's NodePools are not known, if they are not.
func (report *Report) CheckPlacement(ctx context.Context, c Cluster, unread error) {
	report.Warnings = slices.Concat(report.Warnings, report.Placement(c.Own, c.Nodes), report.autoscalers(ctx, c.Pools, unread))
}

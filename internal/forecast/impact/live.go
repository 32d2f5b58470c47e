package impact

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/cluster/nodecache"
	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/state"
)

// Live reads the objects of a running cluster. It implements [Objects].
type Live struct {
	kube.Cluster
	// Cached lets the API server answer from its cache. It would otherwise read every pod from etcd, for each node.
	Cached bool
}

func (l Live) options(field, value string) (o metav1.ListOptions) {
	if l.Cached {
		o.ResourceVersion = "0"
	}
	if value != "" {
		o.FieldSelector = fields.OneTermEqualSelector(field, value).String()
	}
	return o
}

// Pods implements Objects.
func (l Live) Pods(ctx context.Context, namespace, node string, use func(*corev1.Pod) error) error {
	l.Cached = l.Cached && node != "" // A reply from the cache is not cut into pages.
	return kube.Each(ctx, l.CoreV1().Pods(namespace), l.options("spec.nodeName", node), use)
}

// Budgets implements Objects.
func (l Live) Budgets(ctx context.Context, use func(*policyv1.PodDisruptionBudget) error) error {
	return kube.Each(ctx, l.PolicyV1().PodDisruptionBudgets(""), l.options("", ""), use)
}

// DaemonSets implements Objects.
func (l Live) DaemonSets(ctx context.Context, use func(*appsv1.DaemonSet) error) error {
	return kube.Each(ctx, l.AppsV1().DaemonSets(""), l.options("", ""), use)
}

// Workloads implements Objects.
func (l Live) Workloads(
	ctx context.Context, kind *workloads.Kind, namespace, name string, use func(*workloads.Workload) error,
) error {
	return kind.Each(ctx, l.Cluster, namespace, l.options("metadata.name", name), use)
}

// Inform implements Objects.
func (l Live) Inform(ctx context.Context, judge *tolerations.Judge) error {
	return judge.Read(ctx, l.Cluster)
}

// OwnPods returns how taintkeeper's own pods are placed.
func OwnPods(ctx context.Context, cluster kube.Cluster) *corev1.PodSpec {
	deployment, _ := replicas.Deployment(ctx, cluster) // Without it, the chart's defaults are assumed.
	return pods.OwnIn(deployment)
}

// ClusterOf returns the cluster that a state holds. own is nil if the Deployment is to be read.
func ClusterOf(ctx context.Context, s *state.State, own *corev1.PodSpec) Cluster {
	if own == nil {
		own = OwnPods(ctx, s.Cluster)
	}
	c := Cluster{
		World: s.World(), Nodes: s.Nodes, Objects: Live{Cluster: s.Cluster}, Own: own, Namespace: s.Cluster.Namespace,
	}
	c.Pools, c.PoolsUnread = s.Pools.Await(ctx)
	return c
}

// OfCluster is [Plan] for a command, on a live cluster. Whatever the edit is compared with, the verdict goes by
// the policy in force, as that of the ConfigMap's webhook does. The current policy may be [policy.None].
func OfCluster(ctx context.Context, s *state.State, e Edit) (*Report, error) {
	p, inForce := e.Policy, s.Policy().After(s.Policy().Seeing(s.Subject.ConfigMap))
	if e.Current.Hash == inForce.Hash {
		e.Current = inForce
	}
	s.ReadSources(ctx, p, e.Current, inForce)
	if err := s.ReadNodes(ctx, p, e.Current, inForce); err != nil {
		return nil, err
	}
	c := ClusterOf(ctx, s, nil)
	tracker := track(&c, inForce)
	r, unread := Plan(ctx, e, c)

	j := Judgement{ToConfirm: r.ToConfirm}
	if e.Alone {
		j.ToConfirm = Compare(ctx, p, inForce, c).ToConfirm
	}
	if tracker.unread.Load() || nodecache.NeedsMore(p, inForce) {
		j.ToConfirm = append(j.ToConfirm, Unfinished(inForce, p.Hash).ToConfirm...)
	}
	j.Refusals, _ = lacking(ctx, s, p.Shown(), inForce) // status tells of the rules that are in force.
	j.conclude(inForce, e)
	r.Judgement = j

	r.Warnings = append(r.Warnings, s.Sources.Problems()...)
	if admissionpolicy.NotEnforced(ctx, s.Cluster, p.Shown()) {
		r.Warnings = append(r.Warnings, admissionpolicy.ErrNotEnforced.Error())
	}
	for _, err := range unread {
		r.Warnings = append(r.Warnings, err.Error())
	}
	return r, ctx.Err()
}

// Package offline lets the output of kubectl get stand in for a cluster.
package offline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Cluster returns the saved nodes, with as much of each as the policies read. The other objects are among them, unless
// they are given apart. own is taintkeeper's namespace.
func Cluster(p, current *policy.Policy, saved, apart *userfiles.Dump, own string) (impact.Cluster, error) {
	byName, err := saved.NodesWith(func(path string) bool {
		return p.Reads.Has(path) || current != nil && current.Reads.Has(path)
	})
	if err != nil {
		return impact.Cluster{}, err
	}
	from := cmp.Or(apart, saved)
	c := impact.Cluster{
		Nodes: forecast.Snapshot(byName), Objects: objects{from}, Own: pods.OwnDefault(), Namespace: own,
	}
	c.Pools, c.PoolsUnread = Pools(saved, apart)
	c.World = planner.World{Now: time.Now(), Pools: c.Pools}
	c.World.Workloads, err = workloadsIn(from, p.Needs)
	return c, err
}

// Plan reports on an edit in a saved [Cluster].
func Plan(ctx context.Context, e impact.Edit, saved, apart *userfiles.Dump, own string) (*impact.Report, error) {
	c, err := Cluster(e.Policy, e.Current, saved, apart, own)
	if err != nil {
		return nil, err
	}
	r, unread := impact.Plan(ctx, e, c)
	from := cmp.Or(apart, saved)
	if !from.Has("Pod") && len(r.Evictions()) > 0 {
		r.Warnings = append(r.Warnings, from.File+
			" holds no Pod, so evictions are not shown; give --pods the output of kubectl get pods -A -o json")
	}
	hasWorkloads := from.Has("Pod") || slices.ContainsFunc(workloads.Controllers, func(kind *workloads.Kind) bool {
		return from.Has(kind.Name)
	})
	if apart == nil && !hasWorkloads {
		r.PodImpact = nil
	}
	return r, errors.Join(append(unread, ctx.Err())...)
}

// objects implements [impact.Objects].
type objects struct{ dump *userfiles.Dump }

func (o objects) Pods(_ context.Context, _, _ string, use func(*corev1.Pod) error) error {
	return userfiles.Each(o.dump, "Pod", use)
}

func (o objects) Budgets(_ context.Context, use func(*policyv1.PodDisruptionBudget) error) error {
	return userfiles.Each(o.dump, "PodDisruptionBudget", use)
}

func (o objects) DaemonSets(_ context.Context, use func(*appsv1.DaemonSet) error) error {
	return userfiles.Each(o.dump, "DaemonSet", use)
}

func (o objects) Workloads(
	_ context.Context, kind *workloads.Kind, _, _ string, use func(*workloads.Workload) error,
) error {
	return userfiles.Each(o.dump, kind.Name, use)
}

func (o objects) Inform(_ context.Context, j *tolerations.Judge) error {
	return errors.Join(userfiles.Each(o.dump, "Namespace", j.AddNamespace),
		userfiles.Each(o.dump, "RuntimeClass", j.AddClass))
}

// Pools returns the NodePools in the output of kubectl get. If there are none, unread says so.
func Pools(dumps ...*userfiles.Dump) (pools watches.PoolList, unread error) {
	for _, dump := range dumps {
		if dump == nil {
			continue
		}
		err := userfiles.Each(dump, userfiles.KindNodePool, func(pool *watches.NodePool) error {
			pools = append(pools, *pool)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if len(pools) == 0 {
		return nil, errors.New("save nodepools with the nodes to have them compared")
	}
	return pools, nil
}

// savedWorkloads is [policy.Workloads] from the output of kubectl get.
type savedWorkloads struct {
	daemonSets map[string]*watches.DaemonSet
	// pods is keyed by a DaemonSet and a node.
	pods     map[[2]string][]watches.Pod
	csiNodes map[string]watches.CSINode
}

var errNotSaved = errors.New("the file does not have it")

// workloadsIn takes from a file what a policy needs.
func workloadsIn(dump *userfiles.Dump, needs policy.Needs) (policy.Workloads, error) {
	s := &savedWorkloads{
		daemonSets: map[string]*watches.DaemonSet{},
		pods:       map[[2]string][]watches.Pod{}, csiNodes: map[string]watches.CSINode{},
	}
	if len(needs.DaemonSets) == 0 && !needs.CSINodes {
		return s, nil
	}
	setErr := userfiles.Each(dump, "DaemonSet", func(set *appsv1.DaemonSet) error {
		s.daemonSets[set.Namespace+"/"+set.Name] = watches.TrimDaemonSet(set)
		return nil
	})
	podErr := userfiles.Each(dump, "Pod", func(pod *corev1.Pod) error {
		key := [2]string{pod.Namespace + "/" + strings.TrimPrefix(pods.Owner(pod), "DaemonSet/"), pod.Spec.NodeName}
		if s.daemonSets[key[0]] != nil {
			s.pods[key] = append(s.pods[key], watches.TrimPod(pod))
		}
		return nil
	})
	csiErr := userfiles.Each(dump, "CSINode", func(node *storagev1.CSINode) error {
		s.csiNodes[node.Name] = watches.TrimCSINode(node)
		return nil
	})
	return s, errors.Join(setErr, podErr, csiErr)
}

// DaemonSet implements [policy.Workloads].
func (s *savedWorkloads) DaemonSet(name string, node *corev1.Node) (policy.Daemon, error) {
	if set := s.daemonSets[name]; set != nil {
		return set.On(node, s.pods[[2]string{name, node.Name}]), nil
	}
	return policy.Daemon{}, errNotSaved
}

// CSIDrivers implements [policy.Workloads].
func (s *savedWorkloads) CSIDrivers(node *corev1.Node) ([]string, error) {
	if len(s.csiNodes) == 0 {
		return nil, errNotSaved
	}
	return s.csiNodes[node.Name].DriversOn(node), nil
}

// MayDrain implements [policy.Workloads].
func (*savedWorkloads) MayDrain() error { return nil }

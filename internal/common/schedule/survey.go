package schedule

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	// stuckAfter is how long past its grace period a pod that is terminating is waited for.
	// Its node is then dead or its finalizer stuck, and NoExecute can do it no more harm.
	stuckAfter = time.Minute
	// unmountWait is how long an empty node gets to unmount its volumes, while its storage agent still runs.
	unmountWait = 2 * time.Minute
	// maxReturns is how many pods of one workload are evicted after they have landed on a node that is being drained.
	maxReturns = 2
)

// Drain is one NoExecute taint that is due on a node, and that keeps to disruption budgets.
type Drain struct {
	Change planner.Change
	// Rule is nil if none drains the node for it.
	Rule *policy.Rule
	// Since is when the drain began, or the zero time if it has not.
	Since time.Time
	// StaysClosed is whether some pod that had to go tolerates the taint for a while.
	StaysClosed bool

	// emptySince is when the pods were found to be gone, and returned holds the evicted pods that had landed during the drain, by workload.
	emptySince time.Time
	returned   map[string]sets.Set[types.UID]
}

// Explicit reports whether its rule has the field drain.
func (d Drain) Explicit() bool { return d.Rule != nil && d.Rule.Drain.Explicit }

// Always reports whether the node is drained even if no pod on it has a budget.
func (d Drain) Always() bool { return d.Rule != nil && d.Rule.DrainsEveryNode() }

// Site is what a drain reads of a cluster.
type Site struct {
	Node *corev1.Node
	Pods []*corev1.Pod
	// Budgeted reports whether a disruption budget covers a pod.
	Budgeted func(*corev1.Pod) bool
}

// Survey is what stands between a node and its NoExecute.
type Survey struct {
	// Obstacle is nil if nothing does.
	Obstacle error
	// Occupied is whether the node has any pod that the taint evicts, other than a DaemonSet's or a static one.
	Occupied bool
	// Evict holds the pods to evict now.
	Evict []*corev1.Pod
	// StaysClosed is whether one that has to go tolerates the taint for a while, and so would land on the node again.
	StaysClosed bool

	onlyVolumes bool
}

// Survey looks at a node and its pods.
func (d Drain) Survey(site Site, now time.Time) (s Survey) {
	doomed, agentIsDoomed := d.doomed(site.Pods, now)
	s.Occupied = len(doomed) > 0
	if isDead(site.Node) && !d.Explicit() {
		return s
	}
	atRisk := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && site.Budgeted(pod) }
	if d.Since.IsZero() && !d.Always() && !slices.ContainsFunc(doomed, atRisk) {
		return s
	}

	var left int
	var holding []string
	for _, pod := range doomed {
		asksToStay := d.Explicit() && pods.AsksNotToBeDisrupted(pod, now)
		if d.landed(pod) && !asksToStay && !site.Budgeted(pod) {
			continue // It is left to the taint.
		}
		left++
		after, _ := pods.EvictedAfter(pod, []corev1.Taint{d.Change.Taint})
		s.StaysClosed = s.StaysClosed || after > 0
		returned := d.returned[workloadOf(pod)]
		switch name := pod.Namespace + "/" + pod.Name; {
		case pod.DeletionTimestamp != nil:
		case asksToStay:
			holding = append(holding, "pod "+name+" asks not to be disrupted")
		case d.landed(pod) && returned.Len() >= maxReturns && !returned.Has(pod.UID):
			holding = append(holding, "pod "+name+" has a budget, and its workload keeps coming back because it tolerates the NoSchedule")
		default:
			s.Evict = append(s.Evict, pod)
		}
	}
	unmounting := agentIsDoomed && len(site.Node.Status.VolumesInUse) > 0 && now.Before(cmp.Or(d.emptySince, now).Add(unmountWait))
	switch {
	case left > 0:
		s.Obstacle = errors.New(strings.TrimSuffix(plaintext.Count(left, "pod")+" left: "+plaintext.Some(holding, 2), ": "))
	case unmounting:
		s.Obstacle, s.onlyVolumes = errors.New("its volumes are still in use"), true
	}
	return s
}

// doomed returns the pods that the taint would evict and that are not left to it, and whether it would evict a DaemonSet's.
func (d Drain) doomed(all []*corev1.Pod, now time.Time) (doomed []*corev1.Pod, agent bool) {
	for _, pod := range all {
		stuck := pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > stuckAfter
		_, evicted := pods.EvictedAfter(pod, []corev1.Taint{d.Change.Taint})
		switch {
		case !evicted || stuck || pods.Mirror(pod) || pods.Finished(pod):
		case pods.OfDaemonSet(pod):
			agent = true
		default:
			doomed = append(doomed, pod)
		}
	}
	return doomed, agent
}

func (d Drain) landed(pod *corev1.Pod) bool {
	return !d.Since.IsZero() && pod.CreationTimestamp.After(d.Since)
}

// after returns what is known once the pods of a survey have been asked to go.
func (d Drain) after(s Survey, now time.Time) Drain {
	d.StaysClosed = d.StaysClosed || s.StaysClosed
	if s.onlyVolumes {
		d.emptySince = cmp.Or(d.emptySince, now)
	}
	d.returned = maps.Clone(d.returned) // An action that is under way may hold the old one.
	for _, pod := range s.Evict {
		if d.landed(pod) {
			d.returned = put(d.returned, workloadOf(pod), sets.New(pod.UID).Union(d.returned[workloadOf(pod)]))
		}
	}
	return d
}

func workloadOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pods.Owner(pod) }

// isDead reports whether the node is known not to be Ready. Its pods serve nobody, so no budget is kept by waiting.
func isDead(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}

package schedule

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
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
	// maxNamed is how many of the pods that stay on a drained node are named.
	maxNamed = 5
)

// Request is a need that an action is for, with what earlier rounds have found.
type Request struct {
	planner.Need
	// Rule is nil if it has been retired.
	Rule *policy.Rule
	// StaysClosed is whether some pod that had to go tolerates the taint for a while.
	StaysClosed bool

	// emptySince is when the pods were found to be gone, and returned holds the evicted pods
	// that had landed during the drain, by workload.
	emptySince time.Time
	returned   map[string]sets.Set[types.UID]
}

func (r Request) explicit() bool { return r.Drains && r.Rule.Drain.Explicit }

// drainsAnyway reports whether the node is drained even if no pod on it is guarded.
func (r Request) drainsAnyway() bool {
	return r.Drains && r.Rule.Drain.EveryNode || !r.DrainSince.IsZero()
}

// NodeIsClosed reports whether no new pod should land on the node by now.
func (r Request) NodeIsClosed() bool { return r.drainsAnyway() || r.Kind == planner.CallDrained }

// Site is what a survey reads of a cluster.
type Site struct {
	Node *corev1.Node
	Pods []*corev1.Pod
	// Budgets returns the disruption budgets that cover a pod.
	Budgets func(*corev1.Pod) []*policyv1.PodDisruptionBudget
	// Refused reports whether the Eviction API would refuse to evict a pod, as it does while an operator moves a VM.
	Refused func(*corev1.Pod) bool
}

// guarded reports whether a pod may leave only through the Eviction API.
func (site Site) guarded(pod *corev1.Pod) bool {
	return len(site.Budgets(pod)) > 0 || site.Refused(pod)
}

// Spent returns a budget of the pod's that allows no disruption, or nil.
func (site Site) Spent(pod *corev1.Pod) *policyv1.PodDisruptionBudget {
	for _, budget := range site.Budgets(pod) {
		if budget.Status.DisruptionsAllowed <= 0 {
			return budget
		}
	}
	return nil
}

// Survey is what stands between a node and a permit.
type Survey struct {
	// Obstacle is nil if nothing does.
	Obstacle error
	// Blockers says what keeps pods from leaving, as far as that is known.
	Blockers []string
	// Evict holds the pods to evict now.
	Evict []*corev1.Pod
	// StaysClosed is whether one that has to go tolerates the taint for a while, and so would land on the node again.
	StaysClosed bool
	// Staying names the pods that stay on a node which is called drained.
	Staying string

	onlyVolumes bool
}

// Survey looks at a node and its pods.
func (r Request) Survey(site Site, now time.Time) (s Survey) {
	if r.Kind == planner.CallDrained {
		return r.surveyRest(site, now)
	}
	doomed, agentIsDoomed := r.doomed(site.Pods, now)
	atRisk := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && site.guarded(pod) }
	servesNobody := pods.NodeIsDown(site.Node) && !r.explicit() // No budget is kept by waiting for its pods.
	needsDrain := !servesNobody && (r.drainsAnyway() || slices.ContainsFunc(doomed, atRisk))
	if !needsDrain {
		return s
	}

	var left int
	for _, pod := range doomed {
		asksToStay := r.explicit() && pods.AsksNotToBeDisrupted(pod, now)
		if r.landed(pod) && !asksToStay && !site.guarded(pod) {
			continue // It is left to the taint.
		}
		left++
		after, _ := pods.EvictedAfter(pod, r.Evicting())
		s.StaysClosed = s.StaysClosed || after > 0
		returned := r.returned[workloadOf(pod)]
		switch name := pod.Namespace + "/" + pod.Name; {
		case pod.DeletionTimestamp != nil:
		case asksToStay:
			s.Blockers = append(s.Blockers, "pod "+name+" asks not to be disrupted")
		case r.landed(pod) && returned.Len() >= maxReturns && !returned.Has(pod.UID):
			s.Blockers = append(s.Blockers, "pod "+name+
				" cannot be left to the taint, and its workload keeps coming back because it tolerates the NoSchedule")
		default:
			s.Evict = append(s.Evict, pod)
		}
	}
	unmounting := agentIsDoomed && len(site.Node.Status.VolumesInUse) > 0 &&
		now.Before(cmp.Or(r.emptySince, now).Add(unmountWait))
	switch {
	case left > 0:
		s.Obstacle = errors.New(plaintext.Count(left, "pod") + " left")
	case unmounting:
		s.Obstacle, s.onlyVolumes = errors.New("its volumes are still in use"), true
	}
	return s
}

// surveyRest looks at a node that has a place and its NoExecute.
// Work on the machine will stop even the pods that tolerate the taint.
func (r Request) surveyRest(site Site, now time.Time) (s Survey) {
	var others, agents []string
	for _, pod := range site.Pods {
		_, evicted := pods.EvictedAfter(pod, r.Evicting())
		switch name := pod.Namespace + "/" + pod.Name; {
		case pod.DeletionTimestamp != nil || pods.Finished(pod):
		case !pods.NodeIsDown(site.Node) && site.Spent(pod) != nil:
			s.Blockers = append(s.Blockers, "budget "+site.Spent(pod).Name+" allows no disruption (pod "+name+")")
		case evicted:
		case pods.OfDaemonSet(pod) || pods.Mirror(pod):
			agents = append(agents, name)
		default:
			others = append(others, name)
		}
	}
	s.Staying = plaintext.Some(slices.Concat(others, agents), maxNamed)
	if doomed, _ := r.doomed(site.Pods, now); len(doomed)+len(s.Blockers) > 0 {
		s.Obstacle = errors.New("pods are left")
	}
	return s
}

// doomed returns the pods that the taint would evict and that are not left
// to it, and whether it would evict a DaemonSet's.
func (r Request) doomed(all []*corev1.Pod, now time.Time) (doomed []*corev1.Pod, agent bool) {
	for _, pod := range all {
		stuck := pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > stuckAfter
		_, evicted := pods.EvictedAfter(pod, r.Evicting())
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

func (r Request) landed(pod *corev1.Pod) bool {
	return !r.DrainSince.IsZero() && pod.CreationTimestamp.After(r.DrainSince)
}

// after returns what is known once the pods of a survey have been asked to go.
func (r Request) after(s Survey, now time.Time) Request {
	r.StaysClosed = r.StaysClosed || s.StaysClosed
	if s.onlyVolumes {
		r.emptySince = cmp.Or(r.emptySince, now)
	}
	r.returned = maps.Clone(r.returned) // An action that is under way may hold the old one.
	for _, pod := range s.Evict {
		if r.landed(pod) {
			r.returned = put(r.returned, workloadOf(pod), sets.New(pod.UID).Union(r.returned[workloadOf(pod)]))
		}
	}
	return r
}

func workloadOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pods.Owner(pod) }

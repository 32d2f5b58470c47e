package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// PodImpact is what the changes do to pods.
type PodImpact struct {
	Evicted []Workload `json:"evicted"`
	// Unschedulable holds the workloads that have a node to run on now, and will have none.
	Unschedulable []Workload `json:"unschedulable"`
	// HeldEvictions holds the pods that would be evicted if no rule were held.
	HeldEvictions []Workload `json:"heldEvictions"`
	// Refused holds the workloads whose next pods toleratedBy would refuse, or warn of.
	Refused []Workload `json:"refused"`
	// Budgets holds those that would be broken, and Blocking those at which draining would stop.
	Budgets    []Budget    `json:"budgets"`
	Blocking   []Budget    `json:"blockingBudgets"`
	DaemonSets []DaemonSet `json:"daemonSets"`
}

// Workload is the pods of one owner.
type Workload struct {
	Namespace string `json:"namespace"`
	// Owner is KIND/NAME. A pod without a controller is its own owner.
	Owner string `json:"owner"`
	Pods  []Pod  `json:"pods"`
	// Refusal is why toleratedBy would refuse its next pod.
	Refusal string `json:"refusal,omitempty"`
}

// Pod is one that is evicted, or could not be placed again.
type Pod struct {
	Name string `json:"name"`
	Node string `json:"node,omitempty"`
	// AfterSeconds is how long an evicted pod tolerates the taint.
	AfterSeconds int64 `json:"afterSeconds,omitempty"`
	// DoNotDisrupt is set if it asks not to be disrupted.
	// It says whether it then holds a drain, or is evicted all the same.
	DoNotDisrupt string `json:"doNotDisrupt,omitempty"`
	// Refusal is why toleratedBy would refuse it.
	Refusal string `json:"refusal,omitempty"`

	of workloadKey
}

// assessor works out a PodImpact from objects that it is shown one at a time. It must be shown the pods last.
type assessor struct {
	fleet                                 *fleet
	budgets                               budgets
	judge                                 *tolerations.Judge
	evicted, held, unschedulable, refused []Pod
	refusals                              map[workloadKey]string
}

type workloadKey struct{ namespace, owner string }

// assessPods fills in the PodImpact, unless the pods cannot be read. It returns what could not be.
func (r *Report) assessPods(ctx context.Context) (unread []error) {
	c, found := r.Edited.Cluster, PodImpact{DaemonSets: []DaemonSet{}}
	a := &assessor{
		fleet: newFleet(members(c.Nodes, r.course)), budgets: budgets{},
		judge: tolerations.NewJudge(r.Edited.Policy.Shown(), c.Namespace), refusals: map[workloadKey]string{},
	}
	failed := func(consequence string, err error) bool {
		if err != nil {
			unread = append(unread, fmt.Errorf("%s: %w", consequence, err))
		}
		return err != nil
	}
	if !a.judge.Idle() {
		failed("toleratedBy is checked without some namespaces' labels or RuntimeClasses", c.Inform(ctx, a.judge))
		for _, kind := range workloads.Controllers {
			failed("toleratedBy is not checked for a "+kind.Name+" that has no pod",
				c.Workloads(ctx, kind, "", "", a.addController(kind)))
		}
	}
	if r.concernsNodes() || !a.judge.Idle() {
		failed("disruption budgets cannot be read, so they are not shown", c.Budgets(ctx, a.budgets.add))
		var err error
		found.DaemonSets, err = shutOut(ctx, c.Objects, slices.Values(a.fleet.all))
		failed("DaemonSets cannot be read, so they are not shown", err)
		if failed("pods cannot be read, so evictions are not shown", c.Pods(ctx, "", "", a.add)) {
			return unread
		}
	}
	found.Evicted = inOrder(a.evicted)
	found.HeldEvictions = inOrder(a.held)
	found.Unschedulable = inOrder(a.unschedulable)
	found.Refused = inOrder(a.refused)
	for i, w := range found.Refused {
		found.Refused[i].Refusal = a.refusals[workloadKey{w.Namespace, w.Owner}]
	}
	found.Budgets, found.Blocking = a.budgets.concerned()
	r.PodImpact = &found
	return unread
}

// runs is false for a pod that no taint can evict.
func runs(pod *corev1.Pod) bool {
	return !pods.Mirror(pod) && !pods.Finished(pod) && pod.DeletionTimestamp == nil
}

func (a *assessor) add(pod *corev1.Pod) error {
	if !runs(pod) {
		return nil
	}
	plain := Pod{Name: pod.Name, Node: pod.Spec.NodeName, of: workloadKey{pod.Namespace, pods.Owner(pod)}}
	if node := a.fleet.byName[pod.Spec.NodeName]; node != nil && len(node.evictions) > 0 {
		p := plain
		if a.budgets.follow(pod, node) {
			p.DoNotDisrupt = "holds the drain"
		} else if pods.AsksNotToBeDisrupted(pod, time.Now()) {
			p.DoNotDisrupt = "is evicted all the same"
		}
		if after, evicted := pods.EvictedAfter(pod, node.evicting(planner.Due)); evicted {
			p.AfterSeconds = after
			a.evicted = append(a.evicted, p)
		} else if after, evicted := pods.EvictedAfter(pod, node.evicting(planner.Held)); evicted {
			p.AfterSeconds = after
			a.held = append(a.held, p)
		}
	}
	if refusal := a.judge.Refusal(pod.Namespace, &pod.Spec, false); refusal != "" {
		p := plain
		p.Refusal = refusal
		a.refusals[p.of], a.refused = cmp.Or(a.refusals[p.of], refusal), append(a.refused, p)
	}
	// A DaemonSet's pod is tied to its node, and is not meant to move.
	if !pods.OfDaemonSet(pod) && a.fleet.strands(pod) {
		a.unschedulable = append(a.unschedulable, plain)
	}
	return nil
}

// addController takes the template of a workload into account, which may have no pod now.
func (a *assessor) addController(kind *workloads.Kind) func(*workloads.Workload) error {
	return func(w *workloads.Workload) error {
		if refusal := a.judge.Refusal(w.Namespace, w.PodSpec(), true); refusal != "" && w.MakesPods() {
			key := workloadKey{w.Namespace, kind.Name + "/" + w.Name}
			a.refusals[key], a.refused = refusal, append(a.refused, Pod{of: key})
		}
		return nil
	}
}

// inOrder groups pods by their owners. A Pod with no name stands only for its owner.
func inOrder(found []Pod) []Workload {
	slices.SortFunc(found, func(a, b Pod) int {
		return cmp.Or(cmp.Compare(a.of.namespace, b.of.namespace), cmp.Compare(a.of.owner, b.of.owner),
			cmp.Compare(a.Name, b.Name))
	})
	all := []Workload{}
	for len(found) > 0 {
		key, n := found[0].of, 1
		for n < len(found) && found[n].of == key {
			n++
		}
		named := slices.DeleteFunc(found[:n:n], func(p Pod) bool { return p.Name == "" })
		all = append(all, Workload{Namespace: key.namespace, Owner: key.owner, Pods: named})
		found = found[n:]
	}
	return all
}

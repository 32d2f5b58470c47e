package impact

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/common/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/common/workloads"
)

// PodImpact is what the changes do to pods.
type PodImpact struct {
	Evicted []Workload `json:"evicted"`
	// Unschedulable holds the workloads that have a node to run on now, and will have none.
	Unschedulable []Workload `json:"unschedulable"`
	// HeldEvictions holds the pods that would be evicted if no rule were held.
	HeldEvictions []Workload `json:"heldEvictions"`
	// Refused holds the workloads whose next pods toleratedBy would refuse, or warn of.
	Refused    []Workload  `json:"refused"`
	Budgets    []Budget    `json:"budgets"`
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
	// DoNotDisrupt is set if it asks not to be disrupted. It says whether it then holds a drain, or is evicted all the same.
	DoNotDisrupt string `json:"doNotDisrupt,omitempty"`
	// Refusal is why toleratedBy would refuse it.
	Refusal string `json:"refusal,omitempty"`
}

// Assessor works out a PodImpact from objects that it is shown one at a time, so that
// they need never all be in memory. It must be shown the pods last.
type Assessor struct {
	fleet                                 *fleet
	evicted, held, unschedulable, refused map[workloadKey][]Pod
	Judge                                 *tolerations.Judge
	refusals                              map[workloadKey]string
	// budgets is keyed by namespace.
	budgets    map[string][]*Budget
	daemonSets []DaemonSet
}

type workloadKey struct{ namespace, owner string }

// NewAssessor returns an Assessor for a report on the given nodes. own is taintkeeper's namespace.
func NewAssessor(report *Report, nodes Nodes, own string) *Assessor {
	return &Assessor{
		fleet: newFleet(report, nodes), budgets: map[string][]*Budget{}, daemonSets: []DaemonSet{},
		evicted: map[workloadKey][]Pod{}, held: map[workloadKey][]Pod{}, unschedulable: map[workloadKey][]Pod{},
		refused: map[workloadKey][]Pod{}, refusals: map[workloadKey]string{}, Judge: tolerations.NewJudge(report.Policy.Shown(), own),
	}
}

// Add takes a pod into account.
func (a *Assessor) Add(pod *corev1.Pod) {
	if pods.Mirror(pod) || pods.Finished(pod) || pod.DeletionTimestamp != nil {
		return
	}
	key := workloadKey{pod.Namespace, pods.Owner(pod)}
	if node := a.fleet.byName[pod.Spec.NodeName]; node != nil {
		if after, evicted := pods.EvictedAfter(pod, node.evicting); evicted {
			a.evicted[key] = append(a.evicted[key], node.evictionOf(pod, after))
			a.charge(pod, false)
		} else if after, evicted := pods.EvictedAfter(pod, node.held); evicted {
			a.held[key] = append(a.held[key], node.evictionOf(pod, after))
			a.charge(pod, true)
		}
	}
	if refusal := a.Judge.Refusal(pod.Namespace, &pod.Spec, false); refusal != "" {
		a.refusals[key] = cmp.Or(a.refusals[key], refusal)
		a.refused[key] = append(a.refused[key], Pod{Name: pod.Name, Node: pod.Spec.NodeName, Refusal: refusal})
	}
	// A DaemonSet's pod is tied to its node, and is not meant to move.
	if !pods.OfDaemonSet(pod) && a.fleet.strands(pod) {
		a.unschedulable[key] = append(a.unschedulable[key], Pod{Name: pod.Name, Node: pod.Spec.NodeName})
	}
}

// AddController takes the template of a workload into account, which may have no pod now.
func (a *Assessor) AddController(kind *workloads.Kind, w *workloads.Workload) {
	if refusal := a.Judge.Refusal(w.Namespace, w.PodSpec(), true); refusal != "" && w.MakesPods() {
		key := workloadKey{w.Namespace, kind.Name + "/" + w.Name}
		a.refusals[key], a.refused[key] = refusal, append([]Pod{}, a.refused[key]...)
	}
}

func (m *member) evictionOf(pod *corev1.Pod, after int64) Pod {
	p := Pod{Name: pod.Name, Node: pod.Spec.NodeName, AfterSeconds: after}
	if pods.AsksNotToBeDisrupted(pod, time.Now()) {
		p.DoNotDisrupt = "is evicted all the same"
		if _, drained := pods.EvictedAfter(pod, m.drained); drained && !pods.OfDaemonSet(pod) {
			p.DoNotDisrupt = "holds the drain"
		}
	}
	return p
}

// PodImpact returns the result, in order.
func (a *Assessor) PodImpact() *PodImpact {
	refused := inOrder(a.refused)
	for i, w := range refused {
		refused[i].Refusal = a.refusals[workloadKey{w.Namespace, w.Owner}]
	}
	return &PodImpact{
		Evicted: inOrder(a.evicted), HeldEvictions: inOrder(a.held), Unschedulable: inOrder(a.unschedulable),
		Refused: refused, Budgets: a.brokenBudgets(), DaemonSets: a.daemonSets,
	}
}

func inOrder(byOwner map[workloadKey][]Pod) []Workload {
	all := []Workload{}
	for _, key := range slices.SortedFunc(maps.Keys(byOwner), func(a, b workloadKey) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.owner, b.owner))
	}) {
		slices.SortFunc(byOwner[key], func(a, b Pod) int { return cmp.Compare(a.Name, b.Name) })
		all = append(all, Workload{Namespace: key.namespace, Owner: key.owner, Pods: byOwner[key]})
	}
	return all
}

package impact

import (
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// fleet is the cluster's nodes before and after the changes, as a scheduler sees
// their labels and taints. It knows nothing of capacity.
type fleet struct {
	all    []*member
	byName map[string]*member
	// byLabel is made when it is first needed.
	byLabel map[[2]string][]*member
	// stranded remembers the answer for each distinct set of constraints.
	stranded map[string]bool
}

type member struct {
	before, after *corev1.Node
	evictions     []eviction
}

// eviction is a NoExecute that a node is due, is held back from, or is queued for.
type eviction struct {
	schedule.Request
	state planner.State
}

// course says what will change on a node, and the evictions that go with that.
type course func(node string) ([]planner.Change, []eviction)

// members yields each node with its course.
func members(nodes forecast.Nodes, course course) iter.Seq[*member] {
	return func(yield func(*member) bool) {
		for node := range forecast.All(nodes) {
			// Taints such as not-ready come and go, and say nothing of where a workload belongs.
			lasting := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool {
				return taint.Reserved(t.Key)
			})
			slim := &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels},
				Spec:       corev1.NodeSpec{Taints: lasting},
			}
			changes, evictions := course(node.Name)
			m := &member{slim, slim, evictions}
			if len(changes) > 0 {
				m.after = planner.Applied(slim, changes)
			}
			if !yield(m) {
				return
			}
		}
	}
}

func newFleet(all iter.Seq[*member]) *fleet {
	fl := &fleet{byName: map[string]*member{}, stranded: map[string]bool{}}
	for m := range all {
		fl.all, fl.byName[m.before.Name] = append(fl.all, m), m
	}
	return fl
}

// labelled returns the nodes that have a label, before the changes or after them.
func (fl *fleet) labelled(key, value string) []*member {
	if fl.byLabel == nil {
		fl.byLabel = map[[2]string][]*member{}
		for _, m := range fl.all {
			for k, v := range m.before.Labels {
				fl.byLabel[[2]string{k, v}] = append(fl.byLabel[[2]string{k, v}], m)
			}
			for k, v := range m.after.Labels {
				if was, had := m.before.Labels[k]; !had || was != v {
					fl.byLabel[[2]string{k, v}] = append(fl.byLabel[[2]string{k, v}], m)
				}
			}
		}
	}
	return fl.byLabel[[2]string{key, value}]
}

// course returns what the report says will change on a node, now or later, and the evictions that go with that.
func (r *Report) course(name string) (changes []planner.Change, evictions []eviction) {
	var n Node
	i, found := slices.BinarySearchFunc(r.Nodes, name, func(n Node, name string) int {
		return strings.Compare(n.Name, name)
	})
	if found {
		n = r.Nodes[i]
	}
	changes = slices.Clone(n.Changes)
	for _, later := range n.Later {
		changes = append(changes, later.Change)
	}
	o, p := r.Edited.Of(name), r.Edited.Policy
	add := func(state planner.State, need planner.Need) {
		if evicts(need.Change) && p.Shows(need.By.Name) {
			evictions = append(evictions, eviction{
				schedule.Request{Need: need, Rule: p.Rules.Named(need.By.Name)}, state,
			})
		}
	}
	for _, c := range changes {
		needs := slices.DeleteFunc(slices.Clone(o.Permitted), func(n planner.Need) bool {
			return n.Kind != planner.Give || n.Taint != c.Taint
		})
		if len(needs) == 0 { // A new node gets NoExecute with no permit.
			needs = append(needs, planner.Need{Change: c})
		}
		for _, need := range needs {
			add(planner.Due, need)
		}
	}
	for _, need := range o.Held {
		if slices.Contains(n.Held, need.Text()) {
			add(planner.Held, need)
		}
	}
	for _, need := range slices.Concat(o.Queued, o.Permitted) {
		if need.Kind != planner.Give {
			add(planner.Queued, need)
		}
	}
	return changes, evictions
}

// evicting returns the NoExecute taints that the node has in a state.
func (m *member) evicting(state planner.State) (all []corev1.Taint) {
	for _, e := range m.evictions {
		if e.state == state {
			all = append(all, e.Taint)
		}
	}
	return all
}

// strands reports whether the pod fits some node now, and none afterwards.
func (fl *fleet) strands(pod *corev1.Pod) bool {
	unbound := corev1.PodSpec{
		NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations,
	}
	fits := func(node *corev1.Node) bool { return pods.Fits(&unbound, node) }
	// Nearly every pod still fits where it is, which keeps the whole pass linear.
	if own := fl.byName[pod.Spec.NodeName]; own != nil && fits(own.after) {
		return false
	}
	constraints, _ := unbound.Marshal()
	stranded, known := fl.stranded[string(constraints)]
	if !known {
		candidates := fl.all
		for key, value := range pod.Spec.NodeSelector {
			if narrower := fl.labelled(key, value); len(narrower) < len(candidates) {
				candidates = narrower
			}
		}
		stranded = !slices.ContainsFunc(candidates, func(m *member) bool { return fits(m.after) }) &&
			slices.ContainsFunc(candidates, func(m *member) bool { return fits(m.before) })
		fl.stranded[string(constraints)] = stranded
	}
	return stranded
}

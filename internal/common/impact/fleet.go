package impact

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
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

func newFleet(nodes iter.Seq[*corev1.Node], course func(node string) ([]planner.Change, []eviction)) *fleet {
	fl := &fleet{byName: map[string]*member{}, stranded: map[string]bool{}}
	for node := range nodes {
		// Taints such as not-ready come and go, and say nothing of where a workload belongs.
		lasting := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return taint.Reserved(t.Key) })
		slim := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}, Spec: corev1.NodeSpec{Taints: lasting}}
		changes, evictions := course(node.Name)
		m := &member{slim, slim, evictions}
		if len(changes) > 0 {
			m.after = planner.Applied(slim, changes)
		}
		fl.all, fl.byName[node.Name] = append(fl.all, m), m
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
	if i, found := slices.BinarySearchFunc(r.Nodes, name, func(n Node, name string) int { return strings.Compare(n.Name, name) }); found {
		n = r.Nodes[i]
	}
	changes = slices.Clone(n.Changes)
	for _, later := range n.Later {
		changes = append(changes, later.Change)
	}
	o, p := r.Edited.Of(name), r.Edited.Policy
	add := func(state planner.State, need planner.Need) {
		if evicts(need.Change) && p.Shows(need.By.Name) {
			evictions = append(evictions, eviction{schedule.Request{Need: need, Rule: p.Rules.Named(need.By.Name)}, state})
		}
	}
	for _, c := range changes {
		needs := slices.DeleteFunc(slices.Clone(o.Granted), func(n planner.Need) bool { return n.Kind != planner.Give || n.Taint != c.Taint })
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
	for _, need := range slices.Concat(o.Queued, o.Granted) {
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
	unbound := corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations}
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

// DaemonSet is one that can put a pod on some nodes now, and could not afterwards.
type DaemonSet struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Nodes     []string `json:"nodes"`
	// Cause is what keeps it off the first of them.
	Cause string `json:"cause"`
}

func (d DaemonSet) String() string {
	return fmt.Sprintf("DaemonSet %s/%s is shut out of %s by %s", d.Namespace, d.Name, plaintext.Count(len(d.Nodes), "node"), d.Cause)
}

// shutOut returns no nodes for a DaemonSet that loses none.
func (fl *fleet) shutOut(set *appsv1.DaemonSet) DaemonSet {
	d, spec := DaemonSet{Namespace: set.Namespace, Name: set.Name}, &set.Spec.Template.Spec
	for _, m := range fl.all {
		if m.after == m.before || pods.Fits(spec, m.after) || !pods.Fits(spec, m.before) {
			continue
		}
		cause := "a change of labels"
		if taints := pods.Untolerated(spec.Tolerations, m.after.Spec.Taints); len(taints) > 0 {
			cause = taint.Text(taints[0])
		}
		d.Nodes, d.Cause = append(d.Nodes, m.after.Name), cmp.Or(d.Cause, cause)
	}
	return d
}

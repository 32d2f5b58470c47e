package forecast

import (
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// fleet is the cluster's nodes before and after the changes, as a scheduler sees
// their labels and taints. It knows nothing of capacity.
type fleet struct {
	all     []*member
	byName  map[string]*member
	byLabel map[[2]string][]*member
	// stranded remembers the answer for each distinct set of constraints.
	stranded map[string]bool
}

type member struct {
	before, after *corev1.Node
	// evicting holds the NoExecute taints that are new or have a new value.
	evicting []corev1.Taint
}

func newFleet(f *Forecast, nodes Nodes) *fleet {
	fl := &fleet{byName: map[string]*member{}, byLabel: map[[2]string][]*member{}, stranded: map[string]bool{}}
	for _, name := range nodes.Names() {
		if node := nodes.Get(name, policy.None()); node != nil {
			// Taints such as not-ready come and go, and say nothing of where a workload belongs.
			lasting := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return taint.Reserved(t.Key) })
			slim := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: node.Labels}, Spec: corev1.NodeSpec{Taints: lasting}}
			fl.byName[name] = &member{before: slim, after: slim}
			fl.all = append(fl.all, fl.byName[name])
		}
	}
	for _, changes := range f.Nodes {
		if m := fl.byName[changes.Name]; m != nil {
			m.apply(changes)
		}
	}
	for _, m := range fl.all {
		for key, value := range m.before.Labels {
			fl.byLabel[[2]string{key, value}] = append(fl.byLabel[[2]string{key, value}], m)
		}
		for key, value := range m.after.Labels {
			if old, had := m.before.Labels[key]; !had || old != value {
				fl.byLabel[[2]string{key, value}] = append(fl.byLabel[[2]string{key, value}], m)
			}
		}
	}
	return fl
}

func (m *member) apply(changes Node) {
	after := *m.before
	after.Spec.Taints = slices.DeleteFunc(slices.Clone(after.Spec.Taints), func(t corev1.Taint) bool {
		return slices.Contains(changes.Remove, taint.Text(t))
	})
	for _, text := range changes.Add {
		t, _ := taint.Parse(text) // The planner wrote it.
		after.Spec.Taints = append(after.Spec.Taints, t)
		if t.Effect == corev1.TaintEffectNoExecute {
			m.evicting = append(m.evicting, t)
		}
	}
	if len(changes.AddLabels)+len(changes.RemoveLabels) > 0 {
		after.Labels = map[string]string{}
		maps.Copy(after.Labels, m.before.Labels)
	}
	for _, label := range changes.RemoveLabels {
		key, _, _ := strings.Cut(label, "=")
		delete(after.Labels, key)
	}
	for _, label := range changes.AddLabels {
		key, value, _ := strings.Cut(label, "=")
		after.Labels[key] = value
	}
	m.after = &after
}

// strands reports whether the pod fits some node now, and none afterwards.
func (fl *fleet) strands(pod *corev1.Pod) bool {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	fits := func(node *corev1.Node) bool {
		_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, pod.Spec.Tolerations,
			func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
		matches, _ := affinity.Match(node) // An invalid term matches nothing.
		return matches && !repelled
	}
	// Nearly every pod still fits where it is, which keeps the whole pass linear.
	if own := fl.byName[pod.Spec.NodeName]; own != nil && fits(own.after) {
		return false
	}
	constraints, _ := (&corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations}).Marshal()
	stranded, known := fl.stranded[string(constraints)]
	if !known {
		candidates := fl.all
		for key, value := range pod.Spec.NodeSelector {
			if narrower := fl.byLabel[[2]string{key, value}]; len(narrower) < len(candidates) {
				candidates = narrower
			}
		}
		stranded = !slices.ContainsFunc(candidates, func(m *member) bool { return fits(m.after) }) &&
			slices.ContainsFunc(candidates, func(m *member) bool { return fits(m.before) })
		fl.stranded[string(constraints)] = stranded
	}
	return stranded
}

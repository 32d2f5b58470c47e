package impact

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
)

// Budget is a PodDisruptionBudget. A NoExecute can break it if its rule has drain: false, or onTimeout: Evict.
type Budget struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Allowed is how many disruptions it allows now.
	Allowed int `json:"allowed"`
	// Evicted counts its pods that would be evicted, and Held those that would be if no rule were held.
	Evicted int `json:"evicted"`
	Held    int `json:"held"`

	selector labels.Selector
}

func (b Budget) String() string {
	text := fmt.Sprintf("budget %s/%s allows %d, but NoExecute evicts %d of its pods", b.Namespace, b.Name, b.Allowed, b.Evicted+b.Held)
	if b.Evicted <= b.Allowed {
		text += " once it is not held"
	}
	return text
}

// AddBudget takes a budget into account.
func (a *Assessor) AddBudget(b *policyv1.PodDisruptionBudget) {
	if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil { // An invalid one covers no pod.
		budget := &Budget{Namespace: b.Namespace, Name: b.Name, Allowed: int(b.Status.DisruptionsAllowed), selector: selector}
		a.budgets[b.Namespace] = append(a.budgets[b.Namespace], budget)
	}
}

// charge counts an evicted pod against its budgets, unless it is known to be unready already.
func (a *Assessor) charge(pod *corev1.Pod, held bool) {
	unready := pods.Ready(pod) == nil && len(pod.Status.Conditions) > 0
	_, roughly := pods.EvictedAfter(pod, a.fleet.byName[pod.Spec.NodeName].rough)
	for _, b := range a.budgets[pod.Namespace] {
		switch {
		case unready || !roughly || !b.selector.Matches(labels.Set(pod.Labels)):
		case held:
			b.Held++
		default:
			b.Evicted++
		}
	}
}

func (a *Assessor) brokenBudgets() []Budget {
	broken := []Budget{}
	for _, namespace := range slices.Sorted(maps.Keys(a.budgets)) {
		for _, b := range a.budgets[namespace] {
			if b.Evicted+b.Held > b.Allowed {
				broken = append(broken, *b)
			}
		}
	}
	return broken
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

// AddDaemonSet takes a DaemonSet into account.
func (a *Assessor) AddDaemonSet(set *appsv1.DaemonSet) {
	d, spec := DaemonSet{Namespace: set.Namespace, Name: set.Name}, &set.Spec.Template.Spec
	for _, m := range a.fleet.all {
		if !m.changes || pods.Fits(spec, m.after) || !pods.Fits(spec, m.before) {
			continue
		}
		cause := "a change of labels"
		if taints := pods.Untolerated(spec.Tolerations, m.after.Spec.Taints); len(taints) > 0 {
			cause = taint.Text(taints[0])
		}
		d.Nodes = append(d.Nodes, m.after.Name)
		d.Cause = cmp.Or(d.Cause, cause)
	}
	if d.Nodes != nil {
		a.daemonSets = append(a.daemonSets, d)
	}
}

package impact

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Budget is a PodDisruptionBudget that a NoExecute breaks, or at which a drain stops.
type Budget struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Allowed is how many disruptions it allows now.
	Allowed int `json:"allowed"`
	// Evicted counts its pods that would be evicted regardless of it, and
	// Held those that would be if no rule were held.
	Evicted int `json:"evicted"`
	Held    int `json:"held"`
	// Stops names the nodes on which draining would stop at it.
	Stops []string `json:"stops,omitempty"`

	stored   *policyv1.PodDisruptionBudget
	selector labels.Selector
}

func (b Budget) broken() bool { return b.Evicted+b.Held > b.Allowed }

func (b Budget) String() string {
	if !b.broken() {
		return fmt.Sprintf("budget %s/%s allows no disruption, so draining will stop at %s",
			b.Namespace, b.Name, plaintext.Some(b.Stops, 3))
	}
	text := fmt.Sprintf("budget %s/%s allows %d, but NoExecute evicts %d of its pods",
		b.Namespace, b.Name, b.Allowed, b.Evicted+b.Held)
	if b.Evicted <= b.Allowed {
		text += " once it is not held"
	}
	return text
}

// budgets is keyed by namespace.
type budgets map[string][]*Budget

func (all budgets) add(b *policyv1.PodDisruptionBudget) error {
	if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil { // An invalid one covers no pod.
		all[b.Namespace] = append(all[b.Namespace], &Budget{
			Namespace: b.Namespace, Name: b.Name,
			Allowed: int(b.Status.DisruptionsAllowed), stored: b, selector: selector,
		})
	}
	return nil
}

// follow takes a pod through backfill's own survey for each NoExecute of its node, and notes what that does to the
// pod's budgets. It reports whether the pod itself holds a drain.
func (all budgets) follow(pod *corev1.Pod, node *member) (holds bool) {
	var covering []*Budget
	var stored []*policyv1.PodDisruptionBudget
	for _, b := range all[pod.Namespace] {
		if b.selector.Matches(labels.Set(pod.Labels)) {
			covering, stored = append(covering, b), append(stored, b.stored)
		}
	}
	site := schedule.Site{
		Node: node.before, Pods: []*corev1.Pod{pod},
		Budgets: func(*corev1.Pod) []*policyv1.PodDisruptionBudget { return stored },
		Refused: func(*corev1.Pod) bool { return false },
	}
	unready := pods.Ready(pod) == nil && len(pod.Status.Conditions) > 0
	leftToTaint, stops := map[planner.State]bool{}, false
	for _, e := range node.evictions {
		_, evicted := pods.EvictedAfter(pod, e.Evicting())
		asksFirst, hasPlace := e.Request, e.Kind == planner.Place || e.Kind == planner.CallDrained
		asksFirst.Kind = planner.Give
		if hasPlace && !evicted {
			asksFirst.Kind = planner.CallDrained
		}
		var found schedule.Survey
		if asksFirst.DependsOnPods() {
			found = asksFirst.Survey(site, time.Now())
		}
		waitedFor, forced := found.Obstacle != nil, e.Drains && e.Rule.Drain.EvictOnTimeout
		leftToTaint[e.state] = leftToTaint[e.state] || evicted && (!waitedFor || forced)
		stops = stops || waitedFor && e.state != planner.Held
		holds = holds || evicted && len(found.Blockers) > 0
	}
	for _, b := range covering {
		// The Eviction API lets an unready pod go unless its budget is short of healthy ones.
		isShort := b.stored.Status.CurrentHealthy < b.stored.Status.DesiredHealthy
		refuses := b.Allowed <= 0 && (!unready || isShort)
		if stops && refuses && !slices.Contains(b.Stops, node.before.Name) {
			b.Stops = append(b.Stops, node.before.Name)
		}
		switch {
		case unready:
		case leftToTaint[planner.Due]:
			b.Evicted++
		case leftToTaint[planner.Held]:
			b.Held++
		}
	}
	return holds
}

// concerned returns, in order, the budgets that are broken and those that only stop a drain.
func (all budgets) concerned() (broken, stopping []Budget) {
	broken, stopping = []Budget{}, []Budget{}
	for _, namespace := range slices.Sorted(maps.Keys(all)) {
		for _, b := range all[namespace] {
			slices.Sort(b.Stops)
			if b.broken() {
				broken = append(broken, *b)
			} else if b.Stops != nil {
				stopping = append(stopping, *b)
			}
		}
	}
	return broken, stopping
}

// fewNodes is up to how many nodes' pods are asked for node by node. Each request takes a few milliseconds.
const fewNodes = 100

// eachPodOn shows use at least the pods that are on some nodes and in some namespaces.
func eachPodOn(ctx context.Context, from Objects, nodes, namespaces []string, use func(*corev1.Pod) error) (err error) {
	parts, read := nodes, func(node string) error { return from.Pods(ctx, "", node, use) }
	if len(nodes) > fewNodes {
		parts, read = namespaces, func(namespace string) error { return from.Pods(ctx, namespace, "", use) }
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		err = read(parts[i])
	}
	return err
}

// readBudgets reads the budgets and then the pods that they may cover, on nodes that get a NoExecute.
func readBudgets(
	ctx context.Context, from Objects, nodes forecast.Nodes, course course,
) (broken, stopping []Budget, err error) {
	all, names := budgets{}, nodes.Names()
	if len(names) == 0 {
		return nil, nil, nil
	}
	if err := from.Budgets(ctx, all.add); err != nil || len(all) == 0 {
		return nil, nil, err
	}
	byName := newFleet(members(nodes, course)).byName
	err = eachPodOn(ctx, from, names, slices.Sorted(maps.Keys(all)), func(pod *corev1.Pod) error {
		if node := byName[pod.Spec.NodeName]; node != nil && runs(pod) {
			all.follow(pod, node)
		}
		return nil
	})
	broken, stopping = all.concerned()
	return broken, stopping, err
}

// BrokenBy returns the disruption budgets that a NoExecute taint would break, if all of these nodes got it at once.
func BrokenBy(ctx context.Context, cluster kube.Cluster, t corev1.Taint, nodes forecast.Snapshot) ([]Budget, error) {
	lacking := maps.Clone(nodes)
	maps.DeleteFunc(lacking, func(_ string, node *corev1.Node) bool {
		return taint.Index(node.Spec.Taints, taint.IDOf(t)) >= 0
	})
	byHand := eviction{schedule.Request{Need: planner.Need{Change: planner.Change{Taint: t}}}, planner.Due}
	course := func(string) ([]planner.Change, []eviction) { return nil, []eviction{byHand} }
	broken, _, err := readBudgets(ctx, Live{Cluster: cluster}, lacking, course)
	return broken, err
}

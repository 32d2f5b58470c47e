package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// mismatch is a taint that a NodePool's next node would get, and that the pool does not declare. Karpenter then
// launches one node after another for a pod that none of them can take. If it is only misplaced, the pool has it in the
// wrong list.
type mismatch struct {
	pool, rule, taint, remedy string
	misplaced                 bool
}

// mismatches returns those of every pool, in order.
func (o Outlook) mismatches(ctx context.Context) (all []mismatch) {
	if len(o.Pools) == 0 {
		return nil
	}
	members := o.samples(forecast.Each(ctx, o.Nodes, o.Policy), func(node *corev1.Node) string {
		return node.Labels[taint.KarpenterPoolLabel]
	})
	for _, pool := range o.Pools {
		all = append(all, o.mismatchesOf(ctx, pool, o.nextNodes(pool, members[pool.Name]))...)
	}
	slices.SortFunc(all, func(a, b mismatch) int {
		return cmp.Or(cmp.Compare(a.pool, b.pool), cmp.Compare(a.taint, b.taint), cmp.Compare(a.rule, b.rule))
	})
	return all
}

// given is a taint that a new node gets. It is atStartup unless it lasts for as long as the node has its labels.
type given struct {
	rule      string
	taint     corev1.Taint
	atStartup bool
}

// givenTo returns the taints that a node would get as it registers, or once it is Ready and every wait is over.
// A taint that needs a place is left out.
func (o Outlook) givenTo(ctx context.Context, node *corev1.Node) sets.Set[given] {
	all := sets.New[given]()
	add := func(selection []planner.Selected, tainted *corev1.Node) {
		for rule, w := range forecast.Declarations(o.Policy,
			slices.DeleteFunc(selection, func(s planner.Selected) bool { return !s.Applies })) {
			t := w.Mark.With(w.Value)
			if policy.Closes(t.Effect) && slices.Contains(tainted.Spec.Taints, t) &&
				!rule.Queues(w) && o.Policy.Shows(rule.Clause.Name) {
				all.Insert(given{rule.Clause.Name, t, rule.Lifetime(w) != policy.Lasting})
			}
		}
	}
	atBirth, ready := planner.PlanNode(o.Policy, o.World, node), *node
	add(atBirth.Selection(), atBirth.Node())
	ready.Status = newStatus(node.Status, corev1.ConditionTrue)
	later := forecast.One(ctx, o.Policy, o.World, &ready, forecast.Forever)
	add(later.Selection, planner.Applied(node, later.Changes))
	return all
}

// mismatchesOf compares what a NodePool declares with what the policy would give its next nodes.
func (o Outlook) mismatchesOf(ctx context.Context, pool watches.NodePool, nodes []*corev1.Node) (all []mismatch) {
	counts := map[given]int{}
	for _, node := range nodes {
		for g := range o.givenTo(ctx, node) {
			counts[g]++
		}
	}
	spec := pool.Spec.Template.Spec
	for g, count := range counts {
		field, right, wrong := "taints", spec.Taints, spec.StartupTaints
		if g.atStartup {
			field, right, wrong = "startupTaints", wrong, right
		}
		knownByPrefix := g.atStartup && strings.HasPrefix(g.taint.Key, "readiness.k8s.io/")
		i := taint.Index(right, taint.IDOf(g.taint))
		m := mismatch{pool: pool.Name, rule: g.rule, taint: taint.Text(g.taint)}
		sameValue := i >= 0 && right[i].Value == g.taint.Value
		knownAtStartup := i >= 0 && g.atStartup
		switch {
		case sameValue, knownAtStartup:
			continue
		case knownByPrefix: // Its version cannot be read from a pool.
			m.remedy = "unless Karpenter is v1.13 or later, add to"
		case i >= 0:
			m.remedy = "change its value in"
		case taint.Index(wrong, taint.IDOf(g.taint)) >= 0:
			m.remedy, m.misplaced = "move it to", true
		case count < len(nodes):
			m.remedy = "only some of its nodes get it, so move those to a new pool, and there add to"
		default:
			m.remedy = "add to"
		}
		m.remedy += " spec.template.spec." + field + ": " + line(g.taint)
		all = append(all, m)
	}
	return all
}

// line writes a taint as an item of a YAML list. Any text that is quoted stays text there.
func line(t corev1.Taint) string {
	if t.Value == "" {
		return fmt.Sprintf("- {key: %q, effect: %s}", t.Key, t.Effect)
	}
	return fmt.Sprintf("- {key: %q, value: %q, effect: %s}", t.Key, t.Value, t.Effect)
}

// ofUnreadPool speaks only of taints that change, since the pool may well agree.
func (o Outlook) ofUnreadPool(pool string, edits []planner.Change) (all []string) {
	if o.PoolsUnread == nil {
		return nil
	}
	for _, e := range edits {
		if e.Action != planner.Remove || e.By.Kind == policy.KindAuthoritative {
			all = append(all, fmt.Sprintf("taints change on nodes of Karpenter NodePool %q, which was not compared: %v",
				pool, o.PoolsUnread))
		}
	}
	return all
}

// maxImagined bounds the work for a pool that lists hundreds of instance types.
const maxImagined = 1000

// nextNodes imagines the pool's next nodes. They are like its present ones, but for their names. If it has
// none, there is one for each value that a requirement lists, with the first value of every other requirement.
func (o Outlook) nextNodes(pool watches.NodePool, members []*corev1.Node) (all []*corev1.Node) {
	template := pool.Spec.Template
	own := labels.Merge(template.Metadata.Labels, labels.Set{taint.KarpenterPoolLabel: pool.Name})
	add := func(like *corev1.Node, others labels.Set) {
		node := o.newborn(nameLike(like.Name), labels.Merge(others, own),
			slices.Concat(template.Spec.Taints, template.Spec.StartupTaints))
		node.Annotations, node.Spec.ProviderID = template.Metadata.Annotations, like.Spec.ProviderID
		node.Status = newStatus(like.Status, corev1.ConditionFalse)
		all = append(all, node)
	}
	for _, node := range members {
		add(node, node.Labels)
	}
	if len(members) > 0 {
		return all
	}
	listed := slices.DeleteFunc(slices.Clone(template.Spec.Requirements), func(r corev1.NodeSelectorRequirement) bool {
		return r.Operator != corev1.NodeSelectorOpIn || len(r.Values) == 0
	})
	first := labels.Set{corev1.LabelOSStable: "linux"}
	for _, r := range listed {
		first[r.Key] = r.Values[0]
	}
	add(&corev1.Node{}, first)
	for _, r := range listed {
		for _, value := range r.Values[1:min(len(r.Values), maxImagined)] {
			add(&corev1.Node{}, labels.Merge(first, labels.Set{r.Key: value}))
		}
	}
	return all
}

// nameLike returns a name that no node has, with the start and the domain of one that a node has.
func nameLike(name string) string {
	if name == "" {
		return ""
	}
	host, _, _ := strings.Cut(name, ".")
	return host + "-next" + name[len(host):]
}

// newStatus has another node's machine, and only the conditions that a kubelet reports itself.
func newStatus(like corev1.NodeStatus, ready corev1.ConditionStatus) corev1.NodeStatus {
	status := corev1.NodeStatus{Capacity: like.Capacity, Allocatable: like.Allocatable, NodeInfo: like.NodeInfo}
	status.Conditions = []corev1.NodeCondition{
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse},
		{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse},
		{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse}, {Type: corev1.NodeReady, Status: ready},
	}
	return status
}

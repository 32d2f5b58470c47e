package impact

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/common/watches"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Surprise is a taint that a NodePool's next node would get, and that the pool does not declare.
// Karpenter then launches one node after another for a pod that none of them can take.
type Surprise struct {
	Pool, Rule, Taint string
}

// Surprises returns those of every pool, in order.
func Surprises(p *policy.Policy, pools watches.PoolList, nodes iter.Seq[*corev1.Node]) (all []Surprise) {
	if len(pools) == 0 {
		return nil
	}
	members := map[string][]*corev1.Node{}
	for node := range nodes {
		if pool := node.Labels[taint.KarpenterPoolLabel]; pool != "" {
			members[pool] = append(members[pool], node)
		}
	}
	for _, pool := range pools {
		for _, m := range mismatches(p, pool, members[pool.Name]) {
			if !m.misplaced {
				all = append(all, m.Surprise)
			}
		}
	}
	slices.SortFunc(all, func(a, b Surprise) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Taint, b.Taint), cmp.Compare(a.Rule, b.Rule))
	})
	return all
}

// mismatch is a Surprise or, if it is only misplaced, a taint that the pool has in the wrong list.
type mismatch struct {
	Surprise
	misplaced bool
	remedy    string
}

func (m mismatch) String() string {
	return fmt.Sprintf("Karpenter NodePool %q does not expect %s from rule %q; %s", m.Pool, m.Taint, m.Rule, m.remedy)
}

// givenTo returns the taints that a node would get as it registers, or as soon as it is Ready.
func givenTo(p *policy.Policy, node *corev1.Node) sets.Set[policy.Declaration] {
	all := p.Declarations(node)
	if p.Reads.Has("status") {
		ready := *node
		ready.Status = newStatus(node.Status, corev1.ConditionTrue)
		all = append(all, p.Declarations(&ready)...)
	}
	given := sets.New[policy.Declaration]()
	for _, d := range all {
		if d.Lifetime == policy.Conditional && d.Now {
			d.Lifetime = policy.AtStartup
		}
		if d.Lifetime != policy.Conditional && matters(d.Taint) {
			given.Insert(policy.Declaration{Rule: d.Rule, Taint: d.Taint, Lifetime: d.Lifetime})
		}
	}
	return given
}

// mismatches compares what a NodePool declares with what the policy would give its next node.
func mismatches(p *policy.Policy, pool watches.NodePool, members []*corev1.Node) (all []mismatch) {
	nodes, given := newNodes(pool, members), map[policy.Declaration]int{}
	for _, node := range nodes {
		for d := range givenTo(p, node) {
			given[d]++
		}
	}
	spec := pool.Spec.Template.Spec
	for d, count := range given {
		field, right, wrong := "taints", spec.Taints, spec.StartupTaints
		if d.Lifetime == policy.AtStartup {
			field, right, wrong = "startupTaints", wrong, right
		}
		knownByPrefix := d.Lifetime == policy.AtStartup && strings.HasPrefix(d.Taint.Key, "readiness.k8s.io/")
		i := taint.Index(right, taint.IDOf(d.Taint))
		m := mismatch{Surprise: Surprise{Pool: pool.Name, Rule: d.Rule, Taint: taint.Text(d.Taint)}}
		sameValue := i >= 0 && right[i].Value == d.Taint.Value
		knownAtStartup := i >= 0 && d.Lifetime == policy.AtStartup
		switch {
		case sameValue, knownAtStartup:
			continue
		case knownByPrefix: // Its version cannot be read from a pool.
			m.remedy = "unless Karpenter is v1.13 or later, add to"
		case i >= 0:
			m.remedy = "change its value in"
		case taint.Index(wrong, taint.IDOf(d.Taint)) >= 0:
			m.remedy, m.misplaced = "move it to", true
		case count < len(nodes):
			m.remedy = "only some of its nodes get it, so move those to a new pool, and there add to"
		default:
			m.remedy = "add to"
		}
		m.remedy += " spec.template.spec." + field + ": " + line(d.Taint)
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
func (r Autoscalers) ofUnreadPool(pool string, edits []planner.Change) (all []string) {
	if r.Unread == nil {
		return nil
	}
	for _, e := range edits {
		if e.Action != planner.Remove || e.By.Kind == policy.KindAuthoritative {
			all = append(all, fmt.Sprintf("taints change on nodes of Karpenter NodePool %q, which was not compared: %v", pool, r.Unread))
		}
	}
	return all
}

package autoscalers

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// ofPool compares what a NodePool declares with what the policy would give its next node.
func (r Review) ofPool(pool NodePool, members []*corev1.Node) (all []string) {
	nodes, given := pool.newNodes(members), map[policy.Declaration]int{}
	for _, node := range nodes {
		for _, d := range r.Policy.Declarations(node) {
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
		var remedy string
		switch {
		case !matters(d.Taint), d.Lifetime == policy.Conditional, knownByPrefix:
			continue
		case i >= 0 && (right[i].Value == d.Taint.Value || d.Lifetime == policy.AtStartup):
			continue
		case i >= 0:
			remedy = "change its value in"
		case taint.Index(wrong, taint.IDOf(d.Taint)) >= 0:
			remedy = "move it to"
		case count < len(nodes):
			remedy = "only some of its nodes get it, so move those to a new pool, and there add to"
		default:
			remedy = "add to"
		}
		all = append(all, fmt.Sprintf("Karpenter NodePool %q does not expect %s from rule %q; %s spec.template.spec.%s: %s",
			pool.Name, taint.Text(d.Taint), d.Rule, remedy, field, line(d.Taint)))
	}

	running := nodes[0].DeepCopy()
	running.Spec.Taints = slices.DeleteFunc(slices.Clone(spec.Taints), func(t corev1.Taint) bool { return taint.Reserved(t.Key) })
	for _, e := range r.Policy.Plan(r.World, running).Edits {
		if e.By.Kind == policy.KindAuthoritative && matters(e.Taint) {
			all = append(all, fmt.Sprintf("authoritative removes %s, which Karpenter NodePool %q sets; declare it in a rule, or keep it", taint.Text(e.Taint), pool.Name))
		}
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
func (r Review) ofUnreadPool(pool string, edits []policy.Edit) (all []string) {
	if r.Unread == nil {
		return nil
	}
	for _, e := range edits {
		if e.Action != policy.Remove || e.By.Kind == policy.KindAuthoritative {
			all = append(all, fmt.Sprintf("taints change on nodes of Karpenter NodePool %q, which was not compared: %v", pool, r.Unread))
		}
	}
	return all
}

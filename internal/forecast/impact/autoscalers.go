package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Autoscalers compares the policy with what the autoscalers are known to expect. One that expects other taints
// on a new node adds nodes for pods that cannot run on them, or adds none for pods that could.
func (o Outlook) Autoscalers(ctx context.Context) []string {
	found, groups := sets.New[string](), map[string]sets.Set[string]{}
	for _, outcome := range o.Outcomes {
		changes := slices.DeleteFunc(slices.Concat(outcome.Changes, planner.Changes(outcome.Held)), func(c planner.Change) bool {
			return !policy.Closes(c.Taint.Effect) || o.hides(c)
		})
		if len(changes) == 0 && !o.mayGetPassingTaint(outcome) || ctx.Err() != nil {
			continue
		}
		node := cmp.Or(o.Nodes.Get(outcome.Name, policy.None()), &corev1.Node{})
		if pool := node.Labels[taint.KarpenterPoolLabel]; pool != "" {
			found.Insert(o.ofUnreadPool(pool, changes)...)
		} else if group, scaled := groupOf(node); scaled {
			for _, text := range o.ofGroup(node, changes) {
				groups[text] = sets.New(group).Union(groups[text])
			}
		}
	}
	for text, names := range groups {
		found.Insert(fmt.Sprintf("%s (in %s)", text, plaintext.Some(sets.List(names), 2)))
	}
	for _, m := range o.mismatches(ctx) {
		found.Insert(fmt.Sprintf("Karpenter NodePool %q does not expect %s from rule %q; %s", m.pool, m.taint, m.rule, m.remedy))
	}
	return sets.List(found)
}

func (o Outlook) mayGetPassingTaint(node *forecast.Outcome) bool {
	for rule, w := range forecast.Declarations(o.Policy, node.Selection) {
		if rule.Lifetime(w) != policy.Lasting {
			return true
		}
	}
	return false
}

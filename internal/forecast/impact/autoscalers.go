package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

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
		changes := slices.Concat(outcome.Changes, planner.Changes(outcome.Held))
		changes = slices.DeleteFunc(changes, func(c planner.Change) bool {
			return !policy.Closes(c.Taint.Effect) || o.hides(c)
		})
		concerned := len(changes) > 0 || o.mayGetPassingTaint(outcome)
		if !concerned || ctx.Err() != nil {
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
		found.Insert(fmt.Sprintf("Karpenter NodePool %q does not expect %s from rule %q; %s",
			m.pool, m.taint, m.rule, m.remedy))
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

// groupOf returns the cluster autoscaler's group that a node seems to be in.
func groupOf(node *corev1.Node) (name string, scaled bool) {
	for _, label := range taint.NodeGroupLabels {
		if group := node.Labels[label]; group != "" {
			return "group " + group, true
		}
	}
	for key := range node.Annotations {
		if strings.HasPrefix(key, taint.AutoscalerDomain) {
			return "an unnamed group", true
		}
	}
	return "", false
}

// ofGroup says what the cluster autoscaler must be told. Its flags and templates cannot be
// read, so a lasting taint, which it copies from a live node, is named only while it is new.
func (o Outlook) ofGroup(node *corev1.Node, edits []planner.Change) (all []string) {
	for rule, w := range forecast.Declarations(o.Policy, o.Of(node.Name).Selection) {
		key, lifetime := w.Mark.Key, rule.Lifetime(w)
		isNew := slices.ContainsFunc(edits, func(e planner.Change) bool {
			return e.Action != planner.Remove && e.Taint == w.Mark.With(w.Value)
		})
		switch {
		case !policy.Closes(w.Mark.Effect) || !o.Policy.Shows(rule.Clause.Name):
		case taint.HasStartupPrefix(key) || taint.HasStatusPrefix(key):
			// The policy's own warnings cover a wrong prefix.
		case lifetime != policy.Lasting && managedBy(node) != "":
			prefix := string(lifetime) + "-taint." + taint.AutoscalerDomain
			all = append(all, fmt.Sprintf("%s's autoscaler has no taint flags, so %s needs a key under %s",
				managedBy(node), rule.Clause, prefix))
		case lifetime == policy.AtStartup:
			all = append(all, fmt.Sprintf("the cluster autoscaler needs --startup-taint=%s for %s", key, rule.Clause))
		case lifetime == policy.Conditional:
			all = append(all, fmt.Sprintf("the cluster autoscaler needs --status-taint=%s for %s", key, rule.Clause))
		case isNew:
			all = append(all, fmt.Sprintf("to scale up from zero, the cluster autoscaler needs %s for %s",
				template(node, w.Mark.With(w.Value)), rule.Clause))
		}
	}
	for _, e := range edits {
		if e.By.Kind == policy.KindAuthoritative {
			all = append(all,
				fmt.Sprintf("authoritative removes %s; if the group's template sets it, declare or keep it",
					taint.Text(e.Taint)))
		}
	}
	return all
}

// managedBy names the platform that runs the node's autoscaler, where its flags cannot be set.
func managedBy(node *corev1.Node) string {
	switch {
	case node.Labels["kubernetes.azure.com/agentpool"] != "":
		return "AKS"
	case node.Labels["cloud.google.com/gke-nodepool"] != "":
		return "GKE"
	default:
		return ""
	}
}

func template(node *corev1.Node, t corev1.Taint) string {
	onAWS := strings.HasPrefix(node.Spec.ProviderID, "aws:") ||
		node.Labels["eks.amazonaws.com/nodegroup"]+node.Labels["alpha.eksctl.io/nodegroup-name"] != ""
	if onAWS {
		return fmt.Sprintf("the tag k8s.io/cluster-autoscaler/node-template/taint/%s = %s:%s", t.Key, t.Value, t.Effect)
	}
	return taint.Text(t) + " in the group's template"
}

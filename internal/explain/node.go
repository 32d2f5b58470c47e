package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Explanation says why a node is as it is.
type Explanation struct {
	Node         string `json:"node"`
	Policy       string `json:"policy"`
	Initializing bool   `json:"initializing"`
	// Taints holds those on the node, and those that are released or kept off.
	Taints []TaintExplanation `json:"taints"`
	// Details is what is going on with it, as in a [Row].
	Details []planner.Status `json:"details"`
	// Later holds the changes that come only after a wait.
	Later []impact.Later    `json:"later,omitempty"`
	Rules []RuleExplanation `json:"rules"`
	// Warnings says where rules overlap, and what could not be read.
	Warnings []string `json:"warnings,omitempty"`

	// Proposed is whether the policy is from files.
	Proposed bool `json:"-"`
}

// RuleExplanation says whether a rule, a guard or authoritative applies, and if not, why.
type RuleExplanation struct {
	Name        string `json:"name"`
	Kind        string `json:"kind"`
	Applies     bool   `json:"applies"`
	Reason      string `json:"reason,omitempty"`
	Description string `json:"description,omitempty"`
}

// Explain describes a node.
func (v *View) Explain(ctx context.Context, name string) (*Explanation, error) {
	node, err := v.node(ctx, name)
	if err != nil {
		return nil, err
	}
	outcome := forecast.One(ctx, v.policy, v.World, node, forecast.Forever)
	if outcome.Limited {
		if err := v.readNodes(ctx); err != nil {
			return nil, err
		}
		outcome = v.Outlook(ctx, v.policy).Of(name)
	}
	plan := planner.PlanNode(v.policy, v.World, node)
	x := &Explanation{
		Node: name, Policy: v.policy.Hash, Initializing: plan.New,
		Taints: explainTaints(plan, node), Rules: []RuleExplanation{},
		Details: v.details(outcome), Warnings: slices.Clip(v.warnings), Proposed: v.proposed,
	}
	for _, overlap := range outcome.Overlaps {
		x.Warnings = append(x.Warnings, overlap.Message)
	}
	for _, c := range outcome.Changes {
		if after, later := outcome.Later[c]; later {
			x.Later = append(x.Later, impact.Later{Change: c, AfterSeconds: int64(after.Seconds())})
		}
	}
	for h, verdict := range plan.Verdicts() {
		reason := reasonFor(h, verdict, node)
		if verdict.Unknown != nil && slices.Contains(v.hidden, h.Clause.Name) {
			reason = "not known, since you cannot read its source"
		}
		x.Rules = append(x.Rules, RuleExplanation{
			h.Clause.Name, string(h.Clause.Kind), verdict.Applies(), reason, h.Description,
		})
	}
	v.addEdits(ctx, node, x.Taints)
	return x, ctx.Err()
}

func reasonFor(h *policy.Header, v policy.Verdict, node *corev1.Node) string {
	switch {
	case v.Unknown != nil:
		return "frozen: " + v.Unknown.Error()
	case v.Failed == policy.PartLabels:
		return unmetRequirement(h.Selector, planner.AsSelected(node).Labels)
	case v.Failed == policy.PartName:
		return "nodeNames does not match " + node.Name
	case v.Failed == policy.PartSource:
		return "no " + h.Source.Kind + " names this node"
	case v.Failed == policy.PartWhen:
		return "when is false"
	case v.Failed == policy.PartBehavior:
		return v.Reason
	case h.Warn:
		return "in Warn mode, so it changes nothing"
	default:
		return ""
	}
}

func unmetRequirement(selector labels.Requirements, set labels.Set) string {
	for _, one := range selector {
		switch value, has := set.Lookup(one.Key()); {
		case one.Matches(set):
		case has:
			return fmt.Sprintf("nodeSelector needs %s, and the node has %s=%s", one.String(), one.Key(), value)
		default:
			return fmt.Sprintf("nodeSelector needs %s, and the node has no label %s", one.String(), one.Key())
		}
	}
	return "nodeSelector does not match"
}

// Package explain works out what "taintkeeper explain" and "taintkeeper nodes" print.
package explain

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// TaintExplanation is the story of one taint.
type TaintExplanation struct {
	Taint   string `json:"taint"`
	Present bool   `json:"present"`
	// Rule names the rule that sets the taint, and Owner the other system or the user that does.
	Rule  string `json:"rule,omitempty"`
	Owner string `json:"owner,omitempty"`
	// Description is the rule's.
	Description string `json:"description,omitempty"`
	// Given is how a taint of ours came, if that is known.
	Given *Cause `json:"given,omitempty"`
	// Notes say, in words, what else there is to know.
	Notes      []string            `json:"notes,omitempty"`
	Protection []planner.Protector `json:"protection,omitempty"`

	// passes is whether the taint is meant to come off again by itself.
	passes bool
}

func explainTaints(plan planner.Plan, node *corev1.Node) []TaintExplanation {
	all := []TaintExplanation{}
	for _, f := range plan.Taints() {
		x := TaintExplanation{
			Taint: taint.Text(f.Taint), Present: f.Present, Notes: notes(f),
			Protection: f.Protectors, Given: causeOf(f),
			Owner: cmp.Or(f.Entry.Timer.By,
				taint.Claimant(node.Annotations, taint.IDOf(f.Taint)), taint.Owner(f.Taint.Key)),
			passes: taint.Passing(f.Taint.Key) || f.Want.Interim || f.Want.Once || f.Entry.Timer.Ends(),
		}
		if f.OfPool {
			x.Owner = "Karpenter NodePool " + node.Labels[taint.KarpenterPoolLabel]
		}
		if f.Rule != nil {
			x.Rule, x.Description = f.Rule.Clause.Name, f.Rule.Description
		} else if f.Entry.Ours() || f.Frozen {
			x.Rule = f.Entry.Rule
		}
		all = append(all, x)
	}
	return all
}

func notes(f planner.TaintFacts) (all []string) {
	note := func(applies bool, text string) {
		if applies {
			all = append(all, text)
		}
	}
	note(f.Frozen, "its rule is frozen, so it is left as it is")
	if a := f.Absent; a != nil {
		note(a.Adopted, fmt.Sprintf("rule %q keeps it off, and it stays off when that rule ends", a.Rule))
		note(!a.Adopted, fmt.Sprintf("rule %q keeps it off, and it comes back when that rule ends", a.Rule))
	}
	if f.Rule == nil {
		return all
	}
	previous := taint.Text(taint.IDOf(f.Taint).With(f.Entry.Previous))
	note(f.WarnOnly, "its rule is now in Warn mode, so it is left in place, unprotected")
	note(f.Want.Interim, "it keeps new pods off while the node is drained")
	note(f.Want.Once && f.Rule.EndedBy != "", "it comes off when its rule's "+f.Rule.EndedBy+" holds")
	note(f.Want.Once && f.Rule.EndedBy == "", "given once, at initialization; it is never put back or removed")
	if who := f.Rule.ToleratedBy; who != nil && !f.Want.Sourced && !f.Want.Interim {
		all = append(all, "only pods of "+who.String()+" may tolerate it")
	}
	note(f.Want.Sourced, "it comes from a source object")
	note(f.Present && !f.Want.Once && !f.Entry.Ours() && f.Rule.Existing == policy.Keep,
		"it was there first, and stays when the rule ends")
	note(f.Entry.Origin == ledger.Overrode, "it was there first, and "+previous+" comes back when the rule ends")
	note(f.Entry.Origin == ledger.Adopted, "it was adopted, and goes when the rule ends")
	return all
}

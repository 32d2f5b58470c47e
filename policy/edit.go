package policy

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy/internal/planner"
)

// This file is for comparing an edited policy with the one that it would replace.

// After returns the same policy, marked with the hash of the one that was in force just before it.
func (p *Policy) After(previous string) *Policy {
	marked := *p
	marked.parsed.Previous = previous
	return &marked
}

// Previous returns the hash that [Policy.After] was given, or "".
func (p *Policy) Previous() string { return p.parsed.Previous }

// Weakens returns the ways in which this policy protects a node less than an old one does.
func (p *Policy) Weakens(old *Policy, world World, node *corev1.Node) []Weakening {
	return planner.Weakened(&old.parsed, &p.parsed, world, node)
}

// WeakensTerms returns the ways in which this policy promises less than an old one does, whichever nodes there are now.
func (p *Policy) WeakensTerms(old *Policy) []Weakening {
	return planner.WeakenedTerms(&old.parsed, &p.parsed)
}

// Selects reports whether a rule's or a guard's labels and names select a node.
func (p *Policy) Selects(c Clause, node *corev1.Node) bool {
	h := p.parsed.Header(c)
	return h != nil && h.SelectsLabels(node.Labels) && h.SelectsName(node.Name)
}

// Reselected returns the enforced rules of an old policy that this one keeps, with other labels or names.
func (p *Policy) Reselected(old *Policy) (all []Clause) {
	for _, was := range old.parsed.Rules.All {
		if is := p.parsed.Rules.Named(was.Clause.Name); is != nil && !was.Warn && !is.SameScope(&was.Selection) {
			all = append(all, was.Clause)
		}
	}
	return all
}

// Feature is a part of the language that an installation can be without. Its value is the field's name.
type Feature string

// The features.
const (
	// FeatureUntil is an until that waits for a DaemonSet or a CSI driver.
	FeatureUntil       Feature = "until"
	FeatureDrain       Feature = "drain"
	FeatureToleratedBy Feature = "toleratedBy"
)

// Using names the rules that use a feature.
func (p *Policy) Using(f Feature) (rules []string) {
	for _, r := range p.parsed.Rules.All {
		var uses bool
		switch f {
		case FeatureUntil:
			uses = r.Until != nil && len(r.Until.DaemonSets)+len(r.Until.CSIDrivers) > 0
		case FeatureDrain:
			uses = r.Drain != nil
		case FeatureToleratedBy:
			uses = r.ToleratedBy != nil
		}
		if uses {
			rules = append(rules, r.Clause.Name)
		}
	}
	return rules
}

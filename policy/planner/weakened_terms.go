package planner

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// WeakenedTerms compares what two policies promise, whichever nodes there are now. Weakened
// cannot see a pool that has no node, or a term such as releaseFor that shows only later.
func WeakenedTerms(old, edited *policy.Policy) (all []Weakening) {
	for _, rule := range old.Rules.All {
		if rule.Warn || !rule.Protected {
			continue
		}
		for _, nodes := range rule.Cases() {
			all = append(all, weakenedRule(rule, termsOn(old, nodes), termsOn(edited, nodes))...)
		}
	}
	// A new rule or guard may take over from a protected rule on only some of that rule's nodes.
	for _, h := range edited.Headers() {
		if h.Warn || edited.Keeps(old, h.Clause) {
			continue
		}
		for _, rule := range old.Rules.Covering(h.Selection) {
			if rule.Protected {
				all = append(all, weakenedRule(rule, termsOn(old, h.Selection), termsOn(edited, h.Selection))...)
			}
		}
	}
	for _, guard := range old.Guards.All {
		if guard.Warn {
			continue
		}
		for _, nodes := range guard.Cases() {
			all = append(all, weakenedGuard(old, guard, edited, edited.Guards.Covering(nodes))...)
		}
	}
	return inOrder(append(all, weakenedTolerations(old, edited)...))
}

// terms is what a policy says of all the nodes that one selection could ever select.
type terms struct {
	policy *policy.Policy
	rules  []*policy.Rule
	guards []*policy.Guard
}

func termsOn(p *policy.Policy, nodes policy.Selection) terms {
	return terms{p, p.Rules.Covering(nodes), p.Guards.Covering(nodes)}
}

func (t terms) demandFor(m mark) Demand {
	var d Demand
	ev := &evaluation{}
	for _, rule := range t.rules {
		ev.Rules = append(ev.Rules, Match[*policy.Rule]{Clause: rule, Enforced: true})
		if w, declares := rule.Declares(m); declares {
			d.Stakes = append(d.Stakes, Stake{Want: w, Rule: rule})
		}
	}
	for _, guard := range t.guards {
		if guard.Covers(m) {
			d.covers = append(d.covers, cover{guard: guard})
		}
	}
	ev.Demands = map[mark]Demand{m: d}
	(&version{evaluation: ev}).giveWay(t.policy)
	return ev.Demands[m]
}

func weakenedRule(rule *policy.Rule, was, is terms) (all []Weakening) {
	add := func(change string) {
		if change != "" {
			all = append(all, Weakening{By: rule.Clause, Change: change})
		}
	}
	lose := func(change string) { all = append(all, Weakening{By: rule.Clause, Change: change, Lost: true}) }
	compareProtectors := func(protectors []protector) {
		add(newlyAllowed(was.policy, rule.Allow, is.policy, allowsOf(protectors)))
		if rule.ReleaseFor > 0 &&
			!slices.ContainsFunc(protectors,
				func(p protector) bool { return p.releaseFor > 0 && p.releaseFor <= rule.ReleaseFor }) {
			add("lets a release last longer than " + rule.ReleaseFor.String())
		}
	}
	for _, w := range rule.Wants {
		if policy.IsLabel(w.Mark) {
			continue
		}
		before, after := was.demandFor(w.Mark), is.demandFor(w.Mark)
		if rule.Defers() && !before.Has(rule.Clause.Name) { // The old rule gave way to the main policy anyway.
			continue
		}
		text := MarkText(w.Mark, before.declaredValue(w.Value))
		if len(after.Stakes) == 0 || !after.Protected() {
			lose("stops protecting " + text)
			continue
		}
		if now := MarkText(w.Mark, after.declaredValue(w.Value)); now != text {
			lose("protects " + now + " in place of " + text)
		}
		add(shortenedStay(was.policy.Language, rule, before, after, text))
		compareProtectors(after.protectors())
	}
	if rule.Supplies(policy.AnyTaint) {
		var sourced Demand
		for _, successor := range is.rules {
			if successor.Supplies(policy.AnyTaint) {
				sourced.Stakes = append(sourced.Stakes, Stake{
					Want: policy.Want{Mark: policy.AnyTaint}, Rule: successor,
				})
			}
		}
		if sourced.Protected() {
			compareProtectors(sourced.protectors())
		} else {
			lose("stops protecting the taints from its source")
		}
	}
	return all
}

// declaredValue returns the value that the rules give the mark, or the fallback if none does.
func (d Demand) declaredValue(fallback string) string {
	if c := cmp.Or(d.Winner(""), d.once()); c != nil {
		return c.Value
	}
	return fallback
}

// shortenedStay says how a rule's taint could come later or go sooner than it could before, or returns "".
func shortenedStay(language policy.Language, rule *policy.Rule, before, after Demand, text string) string {
	for _, b := range language {
		if weakener, ok := b.(Weakener); ok {
			if change := weakener.Weakens(rule, before, after, text); change != "" {
				return change
			}
		}
	}
	if before.Winner("") != nil && after.Winner("") == nil {
		return "gives " + text + " only to new nodes, and no longer keeps it on"
	}
	return ""
}

// weakenedTolerations passes over a taint that no rule gives any longer.
func weakenedTolerations(old, edited *policy.Policy) (all []Weakening) {
	given, restricted := sets.New[corev1.Taint](), map[corev1.Taint][]policy.Tolerators{}
	for _, rule := range edited.Rules.All {
		for _, w := range rule.Wants {
			given.Insert(w.Mark.With(w.Value))
		}
	}
	for _, r := range edited.Restrictions() {
		if !r.Warn {
			restricted[r.Taint] = append(restricted[r.Taint], r.Tolerators)
		}
	}
	for _, r := range old.Restrictions() {
		t := r.Taint
		if successor := edited.Rules.Named(r.Rule); successor != nil && !given.Has(t) {
			w, _ := successor.Declares(taint.IDOf(t))
			t.Value = w.Value
		}
		asNarrow := func(now policy.Tolerators) bool { return now.Within(r.Tolerators) }
		if !r.Warn && given.Has(t) && !slices.ContainsFunc(restricted[t], asNarrow) {
			who := "namespaces"
			if slices.ContainsFunc(restricted[t],
				func(now policy.Tolerators) bool { return len(now.ServiceAccounts) > 0 }) {
				who = "pods"
			}
			all = append(all, Weakening{
				By: ruleNamed(r.Rule), Change: "lets more " + who + " tolerate " + taint.Text(r.Taint),
			})
		}
	}
	return all
}

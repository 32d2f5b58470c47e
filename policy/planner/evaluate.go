package planner

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// selected is a rule, a guard or authoritative that selects a node, or may.
type selected[T any] struct {
	clause T
	policy.Verdict
	matched ledger.Matched
	// lingers is whether it applies only because its clearAfter has not passed.
	lingers bool
}

// evaluation is the policy as it bears on one version of one node.
type evaluation struct {
	subject policy.Subject
	// These hold Warn and frozen ones too.
	rules         []selected[*policy.Rule]
	guards        []selected[*policy.Guard]
	authoritative *selected[*policy.Authoritative]

	demands map[mark]demand
	delays  []delay
	untils  []until
	// inScope holds the rules with maxNodes whose labels and names select the node.
	inScope []policy.Clause
	// sawWarn is whether anything in Warn mode concerns the node.
	sawWarn bool
}

// evaluate works out who has a say in each mark of the node.
func evaluate(r request, node *corev1.Node, s state) evaluation {
	ev := selectClauses(r, subjectOf(r, node, s), s.ledger)
	ev.demands = make(map[mark]demand, len(s.ledger.Entries)+len(ev.rules))
	for m, e := range s.ledger.Entries {
		ev.demands[m] = demand{recordedRule: e.Rule, recordedRuleFits: recordedRuleFits(r.policy, ev.subject, m, e)}
	}
	for _, found := range ev.rules {
		if r.enforces(&found.clause.Header) {
			ev.addRule(found, s.ledger)
		}
	}
	if r.policy.Needs.Drain {
		ev.addFences(r, s)
	}
	// Guards come after all rules, so they also cover what those are about to add.
	for _, found := range ev.guards {
		if r.enforces(&found.clause.Header) {
			ev.addGuard(found, s)
		}
	}
	for _, m := range sortedMarks(s.ledger.Entries) {
		ev.demands[m] = withHistory(r, ev, s, m)
		ev.sawWarn = ev.sawWarn || ev.demands[m].last(func(c claim) bool { return c.standing == warnOnly }) != nil
	}
	if r.policy.HasUntil {
		ev.untils = untilsOf(r, ev, node, s)
	}
	return ev
}

// subjectOf returns the node that selection sees. It lacks what changes with every
// write, which would make a when change its answer because it was acted on.
func subjectOf(r request, node *corev1.Node, s state) policy.Subject {
	visible := s.visible()
	seen := *node
	seen.Kind, seen.APIVersion = "Node", "v1"
	seen.Spec.Taints, seen.Labels = visible.taints, visible.labels
	seen.ResourceVersion, seen.Generation, seen.ManagedFields = "", 0, nil
	if r.policy.Reads.Has("metadata.annotations") {
		seen.Annotations = withoutOurs(seen.Annotations)
	}
	return policy.Subject{Node: &seen, Labels: seen.Labels, Sources: r.world.Sources, Whens: r.budget.For(&seen)}
}

func selectClauses(r request, subject policy.Subject, l ledger.Ledger) evaluation {
	p, ev := r.policy, evaluation{subject: subject}
	matched := func(h *policy.Header) ledger.Matched {
		ev.sawWarn = ev.sawWarn || h.Warn
		return ledger.Matched(nil).With(&h.Selection, metadataOf(subject))
	}
	for _, rule := range p.Rules.Candidates(subject.Node.Name, subject.Labels) {
		v := rule.Test(subject)
		if rule.MaxNodes != nil && v.Selects() {
			ev.inScope = append(ev.inScope, rule.Clause)
		}
		holds := v.Applies()
		if rule.Delayed() {
			var d delay
			v, d = delayed(r, rule, v, l)
			ev.delays = append(ev.delays, d)
		}
		if v.Applies() {
			v.Sourced, v.Unknown = rule.Adapt(v.Sourced), unreadable(r.world.Workloads, rule, subject.Node.Name)
		}
		if !v.RuledOut() {
			ev.rules = append(ev.rules, selected[*policy.Rule]{rule, v, matched(&rule.Header), !holds && v.Applies()})
		}
	}
	for _, guard := range p.Guards.Candidates(subject.Node.Name, subject.Labels) {
		if v := guard.Test(subject); !v.RuledOut() {
			ev.guards = append(ev.guards, selected[*policy.Guard]{guard, v, matched(&guard.Header), false})
		}
	}
	if a := p.Authoritative; a != nil {
		if v := a.Test(subject); !v.RuledOut() {
			ev.authoritative = &selected[*policy.Authoritative]{a, v, matched(&a.Header), false}
		}
	}
	return ev
}

// verdicts yields everything that selects the node, or may, in policy order.
func (ev evaluation) verdicts() iter.Seq2[policy.Clause, policy.Verdict] {
	return func(yield func(policy.Clause, policy.Verdict) bool) {
		for _, found := range ev.rules {
			if !yield(found.clause.Clause, found.Verdict) {
				return
			}
		}
		for _, found := range ev.guards {
			if !yield(found.clause.Clause, found.Verdict) {
				return
			}
		}
		if found := ev.authoritative; found != nil {
			yield(found.clause.Clause, found.Verdict)
		}
	}
}

// wantsOf returns what a rule wants on a node: its own marks, then its source's.
func wantsOf(rule *policy.Rule, v policy.Verdict) []policy.Want {
	return append(slices.Clip(rule.Wants), v.Sourced...)
}

func (ev evaluation) addRule(found selected[*policy.Rule], l ledger.Ledger) {
	add := func(w policy.Want, b basis) {
		d := ev.demands[w.Mark]
		d.claims = append(d.claims, claim{b, w, found.clause})
		ev.demands[w.Mark] = d
	}
	if found.Applies() {
		for _, w := range wantsOf(found.clause, found.Verdict) {
			b := basis{standing: live, matched: found.matched}
			if found.lingers && found.clause.WhenReadsMetadata() {
				b.matched = lastMatched(&found.clause.Selection, ev.subject, l.Entries[w.Mark])
			}
			add(w, b)
		}
		return
	}
	for m, e := range l.Entries {
		if w, ok := frozenWant(found.clause, m, e, ev.demands[m]); ok {
			add(w, ev.frozenBasis(&found.clause.Header, m, e))
		}
	}
}

func (ev evaluation) addGuard(found selected[*policy.Guard], s state) {
	guard := found.clause
	add := func(m mark, b basis) {
		if d := ev.demands[m]; guard.Covers(m) && !d.has(guard.Clause.Name) {
			d.covers = append(d.covers, cover{b, guard})
			ev.demands[m] = d
		}
	}
	if !found.Applies() {
		for m, e := range s.ledger.Entries {
			if e.Protected && guard.RestrictsRemove {
				add(m, ev.frozenBasis(&guard.Header, m, e))
			}
		}
		return
	}
	for m, d := range ev.demands {
		if d.size() > 0 {
			add(m, basis{standing: live, matched: found.matched})
		}
	}
	for _, t := range s.marks.taints {
		add(taint.IDOf(t), basis{standing: live, matched: found.matched})
	}
}

// frozenWant reports whether a ledger entry may be the frozen rule's. It has to
// be generous: what a source object carried is unknown, and the rule may have
// been renamed since.
func frozenWant(rule *policy.Rule, m mark, e ledger.Entry, d demand) (policy.Want, bool) {
	named := e.Rule == rule.Clause.Name
	if w, declares := rule.Declares(m); declares {
		if named {
			w.Value = e.Value
		}
		return w, true
	}
	mayBeIts := named || !d.recordedRuleFits
	if rule.Fences(m) && !e.Sourced {
		return policy.Want{Mark: m, Value: e.Value, Fence: true}, mayBeIts && e.Ours()
	}
	return policy.Want{Mark: m, Value: e.Value, Once: e.Once, Sourced: true}, mayBeIts && e.Sourced && rule.Supplies(m)
}

// frozenBasis records what was matched only if the entry may be this clause's own.
func (ev evaluation) frozenBasis(h *policy.Header, m mark, e ledger.Entry) basis {
	matched := ledger.Matched(nil).With(&policy.Selection{Selector: h.Selector}, metadataOf(ev.subject))
	if was := lastMatched(&h.Selection, ev.subject, e); was != nil && h.WhenReadsMetadata() {
		matched = was
	}
	b := basis{standing: frozen, unproven: !e.Protected}
	if e.Rule == h.Clause.Name || !ev.demands[m].recordedRuleFits || slices.ContainsFunc(e.Matched, matched.Equal) {
		b.matched = matched
	}
	return b
}

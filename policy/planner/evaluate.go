package planner

import (
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// evaluator is what every evaluation for one write has in common.
type evaluator struct {
	policy *policy.Policy
	world  World
	// enforceWarn makes Warn rules act, to learn what they would do.
	enforceWarn bool
	budget      *when.Budget
}

func (e evaluator) enforces(h *policy.Header) bool { return !h.Warn || e.enforceWarn }

// Match is a rule, a guard or authoritative that selects a node, or may.
type Match[T any] struct {
	Clause T
	policy.Verdict
	matched  ledger.Matched
	Enforced bool
}

// evaluation is the policy as it bears on one version of one node.
type evaluation struct {
	// Subject is the node as selection sees it, and Seen is the marks of that node.
	Subject policy.Subject
	Seen    Marks

	// These include the clauses that are frozen or in Warn mode.
	Rules         []Match[*policy.Rule]
	guards        []Match[*policy.Guard]
	authoritative *Match[*policy.Authoritative]
	// PutOff holds the rules that would apply, if a behavior had not put them off.
	PutOff []Match[*policy.Rule]

	Demands map[mark]Demand
	steps   Output
	// sawWarn is whether anything in Warn mode concerns the node.
	sawWarn bool
}

// version is one version of a node, and its evaluation.
type version struct {
	state
	*evaluation
}

// isOutdatedBy reports whether the node would have to be evaluated again once it is in the next state.
func (v *version) isOutdatedBy(next state) bool {
	// Behaviors see our own marks and their entries, which selection does not.
	if p := &v.steps; len(p.wishes)+len(p.waits) > 0 || p.FollowsMarks {
		sameRules := maps.EqualFunc(v.ledger.Entries, next.ledger.Entries, func(a, b ledger.Entry) bool {
			return a.Rule == b.Rule
		})
		if !sameRules || !v.marks.Same(next.marks) {
			return true
		}
	}
	return !next.visible().Same(v.Seen)
}

// evaluate works out who has a say in each mark of the node.
func (e evaluator) evaluate(node *corev1.Node, s state, how circumstances) *version {
	v := &version{state: s, evaluation: &evaluation{Seen: s.visible(), steps: Output{now: e.world.Now}}}
	v.Subject = e.subjectOf(node, v.Seen)
	in := &Input{
		Policy: e.policy, World: e.world, circumstances: how,
		Node: node, IsNew: s.ledger.New(), evaluation: v.evaluation,
		Marks: s.marks, Entries: s.ledger.Entries, KeptOff: s.ledger.Absent, records: s.ledger.Rules,
	}
	e.selectClauses(in)

	v.Demands = make(map[mark]Demand, len(s.ledger.Entries)+len(v.Rules))
	for m, entry := range s.ledger.Entries {
		v.Demands[m] = Demand{
			recordedRule: entry.Rule, recordedRuleFits: recordedRuleFits(e.policy, node.Name, m, entry),
		}
	}
	for _, found := range v.Rules {
		if found.Enforced {
			v.addRule(found, s)
		}
	}
	// Guards come after all rules, so that they also cover the taints that rules are about to add.
	for _, found := range v.guards {
		if found.Enforced {
			v.addGuard(found, s)
		}
	}
	relabelled := map[*policy.Rule]policy.Verdict{}
	for _, m := range sortedMarks(s.ledger.Entries) {
		d := e.withHistory(in, m, relabelled)
		v.Demands[m] = d
		v.sawWarn = v.sawWarn || d.Last(func(c Stake) bool { return c.state == warnOnly }) != nil
	}
	v.giveWay(e.policy)
	resumeWaits(in, relabelled)

	v.removeUndeclared(in)
	staked := in.step(&v.steps)
	v.endTimers(in)
	if staked {
		v.steps.FollowsMarks = true
		v.giveWay(e.policy)
	}
	return v
}

// subjectOf returns the node as selection sees it.
// That leaves out the fields that every write changes, or acting on a when would change its answer.
func (e evaluator) subjectOf(node *corev1.Node, visible Marks) policy.Subject {
	if !e.policy.HasWhen { // Nothing else reads those parts, and a Node is large to copy.
		return policy.Subject{Node: node, Labels: visible.Labels, Sources: e.world.Sources}
	}
	seen := nodeWith(node, visible, node.Annotations)
	seen.Kind, seen.APIVersion = "Node", "v1"
	seen.ResourceVersion, seen.Generation, seen.ManagedFields = "", 0, nil
	if e.policy.Reads.Has("metadata.annotations") {
		seen.Annotations = withoutOurs(seen.Annotations)
	}
	return policy.Subject{Node: seen, Labels: seen.Labels, Sources: e.world.Sources, Whens: e.budget.For(seen)}
}

// selectClauses fills in the rules, the guards and authoritative of the version that is being evaluated.
func (e evaluator) selectClauses(in *Input) {
	ev, subject := in.evaluation, in.Subject
	matched := func(h *policy.Header) ledger.Matched {
		ev.sawWarn = ev.sawWarn || h.Warn
		return ledger.Matched(nil).With(&h.Selection, metadataOf(subject))
	}
	for _, rule := range e.policy.Rules.Candidates(subject.Node.Name, subject.Labels) {
		v := rule.Test(subject)
		if !v.Selects() {
			continue
		}
		ev.steps.Count(rule.Clause, InScope, rule.MaxNodes != nil)
		switch v = in.overrule(rule, v, &ev.steps); v.Failed {
		case policy.NoPart:
			v.Sourced = rule.Adapt(v.Sourced)
			ev.Rules = append(ev.Rules, Match[*policy.Rule]{rule, v, matched(&rule.Header), e.enforces(&rule.Header)})
		case policy.PartBehavior:
			ev.PutOff = append(ev.PutOff, Match[*policy.Rule]{Clause: rule, Verdict: v})
		}
	}
	for _, guard := range e.policy.Guards.Candidates(subject.Node.Name, subject.Labels) {
		if v := guard.Test(subject); !v.RuledOut() {
			ev.guards = append(ev.guards, Match[*policy.Guard]{
				guard, v, matched(&guard.Header), e.enforces(&guard.Header),
			})
		}
	}
	if a := e.policy.Authoritative; a != nil {
		if v := a.Test(subject); !v.RuledOut() {
			ev.authoritative = &Match[*policy.Authoritative]{a, v, matched(&a.Header), e.enforces(&a.Header)}
		}
	}
}

// verdicts yields everything that selects the node, or may, in policy order.
func (ev *evaluation) verdicts() iter.Seq2[policy.Clause, policy.Verdict] {
	return func(yield func(policy.Clause, policy.Verdict) bool) {
		for _, found := range ev.Rules {
			if !yield(found.Clause.Clause, found.Verdict) {
				return
			}
		}
		for _, found := range ev.guards {
			if !yield(found.Clause.Clause, found.Verdict) {
				return
			}
		}
		if found := ev.authoritative; found != nil {
			yield(found.Clause.Clause, found.Verdict)
		}
	}
}

func (ev *evaluation) addRule(found Match[*policy.Rule], s state) {
	add := func(w policy.Want, b basis) {
		d := ev.Demands[w.Mark]
		d.Stakes = append(d.Stakes, Stake{b, w, found.Clause})
		ev.Demands[w.Mark] = d
	}
	for _, w := range found.Clause.WantsOn(found.Verdict) {
		// A taint that only new nodes get cannot wait for a place.
		gives := !found.Lingering || w.Once && found.Clause.Places != nil
		switch e, recorded := s.ledger.Entries[w.Mark]; {
		case found.Applies() && gives:
			add(w, basis{state: live, matched: found.matched})
		case found.Applies() && recorded:
			add(w, ev.lingeringBasis(found, e))
		case !recorded && !w.Once && found.Clause.Existing == policy.Keep && s.marks.Get(w.Mark).Present:
			// The frozen rule may have found the mark there.
			add(w, basis{state: frozen, unproven: true})
		}
	}
	if found.Applies() {
		return
	}
	for m, e := range s.ledger.Entries {
		if w, ok := frozenWant(found.Clause, m, e, ev.Demands[m]); ok {
			add(w, ev.frozenBasis(&found.Clause.Header, m, e))
		}
	}
}

func (ev *evaluation) lingeringBasis(found Match[*policy.Rule], e ledger.Entry) basis {
	b := basis{state: lingering, matched: found.matched, gone: e.Gone()}
	if found.Clause.WhenReadsMetadata() {
		b.matched = lastMatched(&found.Clause.Selection, ev.Subject, e)
	}
	return b
}

func (ev *evaluation) addGuard(found Match[*policy.Guard], s state) {
	guard := found.Clause
	add := func(m mark, b basis) {
		d := ev.Demands[m]
		if guard.Covers(m) && !d.Has(guard.Clause.Name) {
			d.covers = append(d.covers, cover{b, guard})
			ev.Demands[m] = d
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
	for m, d := range ev.Demands {
		if d.size() > 0 {
			add(m, basis{state: live, matched: found.matched})
		}
	}
	for _, t := range s.marks.Taints {
		add(taint.IDOf(t), basis{state: live, matched: found.matched})
	}
}

// frozenWant reports whether a ledger entry may be the frozen rule's.
// In doubt it says yes: the marks of a source object are unknown, and the rule may have been renamed since.
func frozenWant(rule *policy.Rule, m mark, e ledger.Entry, d Demand) (policy.Want, bool) {
	named := e.Rule == rule.Clause.Name
	if w, declares := rule.Declares(m); declares {
		if named {
			w.Value = e.Value
		}
		return w, true
	}
	mayBeIts := named || !d.recordedRuleFits
	if rule.MayGiveInterim(m) && !e.Sourced {
		return policy.Want{Mark: m, Value: e.Value, Interim: true}, mayBeIts && e.Ours()
	}
	return policy.Want{Mark: m, Value: e.Value, Once: e.Once, Sourced: true}, mayBeIts && e.Sourced && rule.Supplies(m)
}

// frozenBasis returns a frozen clause's basis for a mark.
// It notes the matched labels only if the entry may be this clause's own.
func (ev *evaluation) frozenBasis(h *policy.Header, m mark, e ledger.Entry) basis {
	matched := ledger.Matched(nil).With(&policy.Selection{Selector: h.Selector}, metadataOf(ev.Subject))
	was := lastMatched(&h.Selection, ev.Subject, e)
	if was != nil && h.WhenReadsMetadata() {
		matched = was
	}
	b := basis{state: frozen, unproven: !e.Protected, gone: e.Gone()}
	if e.Rule == h.Clause.Name || !ev.Demands[m].recordedRuleFits || slices.ContainsFunc(e.Matched, matched.Equal) {
		b.matched = matched
	}
	return b
}

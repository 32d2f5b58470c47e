package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// A relabel is a change of labels or annotations that makes a rule or guard stop selecting a node.
// It may not lift protection, so the ledger keeps what each selection matched.

func metadataOf(s policy.Subject) ledger.Metadata {
	return ledger.Metadata{Labels: s.Labels, Annotations: s.Node.Annotations}
}

// subjectAsItWas returns the node with the labels and annotations that a selection once matched.
func subjectAsItWas(now policy.Subject, was ledger.Matched, budget *when.Budget) policy.Subject {
	node, earlier := *now.Node, was.Over(metadataOf(now))
	node.Labels, node.Annotations = earlier.Labels, earlier.Annotations
	return policy.Subject{Node: &node, Labels: node.Labels, Sources: now.Sources, Whens: budget.For(&node)}
}

// lastMatched returns the entry's record of what a selection last matched, or nil.
// That record is kept while a when fails, or is false during a clearAfter, so that neither hides a relabel.
func lastMatched(s *policy.Selection, subject policy.Subject, e ledger.Entry) ledger.Matched {
	for _, was := range e.Matched {
		if was.Covers(s, metadataOf(subject)) {
			return was
		}
	}
	return nil
}

// rulesOut reports whether the node's labels or annotations may be why a selection does not hold.
func rulesOut(s *policy.Selection, subject policy.Subject) bool {
	if !s.SelectsLabels(subject.Labels) {
		return true
	}
	return s.WhenReadsMetadata() && s.Test(subject).Failed == policy.PartWhen
}

// carryMatched decides which protected taints a relabel leaves behind. Unless the actor may remove a taint, next's
// ledger keeps the labels that matched before, and so the taint stays. It returns the taints that go.
func carryMatched(a *authorizer, next state) (lifted []mark) {
	before, after := a.before.Subject, a.subjectOf(a.write.New, next.visible())
	annotated := a.policy.Reads.Has("metadata.annotations") &&
		!maps.Equal(before.Node.Annotations, after.Node.Annotations)
	if !annotated && maps.Equal(before.Labels, after.Labels) {
		return nil
	}
	for _, m := range sortedMarks(a.before.Demands) {
		d, current := a.before.Demands[m], next.marks.Get(m)
		if !current.Present || !d.Protected() {
			continue
		}
		ends := d.endsOn(after)
		if !ends && !d.isRelabelled() {
			continue
		}
		entry, recorded := next.ledger.Entries[m]
		if !recorded {
			entry.Value = current.Text
		}
		entry.Matched = nil
		if ends && len(a.refusers(d.protectors())) == 0 {
			lifted = append(lifted, m)
		} else {
			for _, matched := range d.matched() {
				entry.Matched = append(entry.Matched, matched.Remembering(before.Labels, after.Labels))
			}
		}
		next.ledger.Entries[m] = entry
	}
	return lifted
}

// endsOn reports whether a rule or guard stops selecting the node once it is relabelled.
func (d Demand) endsOn(subject policy.Subject) bool {
	for h, b := range d.each {
		selects := b.state == live || b.state == lingering || b.state == frozen
		if selects && rulesOut(&h.Selection, subject) {
			return true
		}
	}
	return false
}

func (d Demand) isRelabelled() bool {
	for _, b := range d.each {
		if b.state == relabelled {
			return true
		}
	}
	return false
}

// relabelledClauses finds the rules and guards that have no say in a taint, but
// would have with the labels and annotations that the node used to have.
func (ev evaluator) relabelledClauses(in *Input, m mark, verdicts map[*policy.Rule]policy.Verdict) (found Demand) {
	now, e, d := in.Subject, in.Entries[m], in.Demands[m]
	var outdated []ledger.Matched
	for _, was := range e.Matched {
		if !was.Current(metadataOf(now)) {
			outdated = append(outdated, was)
		}
	}
	slices.SortStableFunc(outdated, func(a, b ledger.Matched) int { return len(a) - len(b) })

	// A record of all that a selection reads is exact. For a protected
	// taint a partial record counts too: the selection may have been narrowed since.
	for _, partial := range []bool{false, e.Protected} {
		for _, was := range outdated {
			earlier := subjectAsItWas(now, was, ev.budget)
			test := func(h *policy.Header) (policy.Verdict, basis, bool) {
				known := d.Has(h.Clause.Name) || found.Has(h.Clause.Name)
				readsMetadata := len(h.Selector) > 0 || h.WhenReadsMetadata()
				if known || !readsMetadata || !ev.enforces(h) ||
					!partial && !was.Covers(&h.Selection, metadataOf(now)) {
					return policy.Verdict{}, basis{}, false
				}
				selection := h.Selection
				if was.Overflowed(&selection) {
					selection.When = nil // The when cannot be tested again, and protection stays when in doubt.
				}
				v, matched := selection.Test(earlier), was.With(&h.Selection, metadataOf(earlier))
				return v, basis{state: relabelled, matched: matched, unproven: v.Unknown != nil && !e.Protected},
					v.Selects()
			}
			for _, rule := range ev.policy.Rules.Candidates(now.Node.Name, earlier.Labels) {
				if _, declares := rule.Declares(m); !declares && !rule.Supplies(m) && !rule.MayGiveInterim(m) {
					continue
				}
				if v, b, ok := test(&rule.Header); ok {
					found.Stakes = appendEarlierStake(found.Stakes, in,
						Stake{b, policy.Want{Mark: m}, rule}, v, verdicts)
				}
			}
			for _, guard := range ev.policy.Guards.Candidates(now.Node.Name, earlier.Labels) {
				if !guard.Covers(m) {
					continue
				}
				if v, b, ok := test(&guard.Header); ok && !v.RuledOut() && !b.unproven {
					found.covers = append(found.covers, cover{b, guard})
				}
			}
		}
	}
	return found
}

// appendEarlierStake fills in and adds a stake, if its rule wanted the taint when the rule had that verdict.
func appendEarlierStake(
	stakes []Stake, in *Input, s Stake, tested policy.Verdict, verdicts map[*policy.Rule]policy.Verdict,
) []Stake {
	rule, m, e, v := s.Rule, s.Mark, in.Entries[s.Mark], tested
	deselected := !rule.SelectsLabels(in.Subject.Labels)
	if deselected { // Otherwise the behaviors have been asked already.
		v = in.overrule(rule, v, new(Output))
	}
	var wanted bool
	if v.Unknown != nil {
		s.Want, wanted = frozenWant(rule, m, e, in.Demands[m])
	} else {
		v.Sourced = rule.Adapt(v.Sourced)
		s.Want, wanted = policy.Find(rule.WantsOn(v), m)
	}
	if !wanted && isInterimLeftBehind(in, rule, m) {
		s.Want, wanted = policy.Want{Mark: m, Value: e.Value, Interim: true}, true
	}
	if !wanted || v.RuledOut() {
		return stakes
	}
	// A rule that would still be put off has never protected the taint, and a relabel must not make it begin.
	if !e.Protected && in.overrule(rule, policy.Verdict{}, new(Output)).RuledOut() {
		return stakes
	}
	if deselected {
		verdicts[rule] = tested
	}
	return append(stakes, s)
}

// isInterimLeftBehind reports whether a rule gave the taint for a drain, and has stopped applying since.
func isInterimLeftBehind(in *Input, rule *policy.Rule, m mark) bool {
	applies := slices.ContainsFunc(in.Rules, func(r Match[*policy.Rule]) bool {
		return r.Clause == rule && !r.Lingering
	})
	return !applies && in.Entries[m].Ours() && rule.MayGiveInterim(m) && in.IsEntryOf(rule, m)
}

// withRelabelled adds the clauses that a relabel has deselected to a demand. A rule is added only if the taint is
// protected. None is added while the node initializes, since its labels are still arriving.
func withRelabelled(d, found Demand, initializing bool) Demand {
	d.covers = append(d.covers, found.covers...)
	if initializing {
		return d
	}
	// Neither a guard nor an OnInitialization rule keeps a taint on by itself.
	guardedFor := func(rule *policy.Rule) bool {
		counts := func(h *policy.Header) bool { return rule.Defers() || !h.Defers() }
		guards := func(c cover) bool { return c.guard.RestrictsRemove && counts(&c.guard.Header) }
		protectsOnce := func(s Stake) bool { return s.Once && s.Rule.Protected && counts(&s.Rule.Header) }
		return slices.ContainsFunc(d.covers, guards) ||
			slices.ContainsFunc(slices.Concat(d.Stakes, found.Stakes), protectsOnce)
	}
	for _, c := range found.Stakes {
		if c.Rule.Protected || guardedFor(c.Rule) {
			d.Stakes = append(d.Stakes, c)
		}
	}
	return d
}

// relabelWarnings tells the actor of the taints that their relabel leaves behind.
func relabelWarnings(before map[mark]Demand, after *version) (all []string) {
	for _, t := range after.marks.Taints {
		m := taint.IDOf(t)
		if clause, found := newlyRelabelled(before[m], after.Demands[m]); found {
			all = append(all,
				fmt.Sprintf("%s stays and is still protected, although %s no longer matches", taint.Text(t), clause))
		}
	}
	return all
}

// newlyRelabelled returns a rule or guard that this write has deselected, if the taint stays protected.
func newlyRelabelled(before, after Demand) (policy.Clause, bool) {
	var already []policy.Clause
	for h, b := range before.each {
		if b.state == relabelled {
			already = append(already, h.Clause)
		}
	}
	for h, b := range after.each {
		if b.state == relabelled && !slices.Contains(already, h.Clause) {
			return h.Clause, after.Protected()
		}
	}
	return policy.Clause{}, false
}

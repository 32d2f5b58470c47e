package planner

import (
	"errors"
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// withHistory returns the demand on a mark that has a ledger entry, with the rules
// and guards added that have a say only because of what that entry records. staged is what the stages said of those rules.
func (ev evaluator) withHistory(in *Input, m mark) (_ Demand, staged map[*policy.Rule]Output) {
	s, subject := &in.state, in.subject
	d, e := in.demands[m], s.ledger.Entries[m]
	isNewer := e.Protected && ledgerIsFromNewerPolicy(ev.policy, s.ledger)
	isUnknown := (e.Protected || e.HasRelease()) && !ev.policy.Knows(e.Rule)
	if isNewer || isUnknown {
		return Demand{protectedByNewerPolicy: true, recordedRule: e.Rule}, nil
	}
	if !policy.IsLabel(m) && s.marks.Get(m).Present {
		var found Demand
		found, staged = ev.relabelledClauses(in, m, e, d)
		d = withRelabelled(d, found, s.ledger.Initializing)
	}
	if rule := warnOnlyRule(ev.policy, subject, m, e, d); rule != nil && !ev.enforceWarn {
		d.Stakes = append(d.Stakes, Stake{basis{state: warnOnly}, policy.Want{Mark: m, Value: e.Value, Sourced: e.Sourced}, rule})
	}
	slices.SortStableFunc(d.Stakes, func(a, b Stake) int { return a.Rule.Order - b.Rule.Order })
	slices.SortStableFunc(d.covers, func(a, b cover) int { return a.guard.Order - b.guard.Order })
	return d, staged
}

// resumeWaits lets each of the staged rules go on with its waits, once, if it still has a say in a taint.
func (v *version) resumeWaits(staged map[*policy.Rule]Output) {
	for _, m := range sortedMarks(v.ledger.Entries) {
		for _, c := range v.demands[m].Stakes {
			p, ok := staged[c.Rule]
			if ok && !slices.ContainsFunc(v.steps.records, func(r record) bool { return r.Rule == c.Rule.Clause.Name }) {
				v.steps.add(&p)
			}
		}
	}
}

// ledgerIsFromNewerPolicy reports whether the ledger was written under a policy, or by a release, that this replica does not have.
func ledgerIsFromNewerPolicy(p *policy.Policy, l ledger.Ledger) bool {
	laterRevision := p.Revision != 0 && l.Stamp.Revision > p.Revision
	laterPart := p.Seen != 0 && l.Stamp.Joined > p.Seen
	return laterRevision || laterPart || p.ID == "" || errors.Is(l.Problem, ledger.ErrNewer)
}

// recordedRuleFits reports whether the rule or guard that has the entry's name now
// could have made the entry. If not, the one that did was renamed, edited or deleted.
func recordedRuleFits(p *policy.Policy, node string, m mark, e ledger.Entry) bool {
	if rule := p.Rules.Named(e.Rule); rule != nil {
		return couldSet(rule, m, e) && rule.SelectsName(node)
	}
	guard := p.Guards.Named(e.Rule)
	return guard != nil && guard.Covers(m) && guard.SelectsName(node)
}

// selectedEarlier reports whether the rule's selector matches any labels that the entry records.
func selectedEarlier(rule *policy.Rule, subject policy.Subject, e ledger.Entry) bool {
	return slices.ContainsFunc(e.Matched, func(was ledger.Matched) bool { return rule.SelectsLabels(was.Over(metadataOf(subject)).Labels) })
}

func couldSet(rule *policy.Rule, m mark, e ledger.Entry) bool {
	if _, declares := rule.Declares(m); declares || rule.MayGiveInterim(m) {
		return true
	}
	return e.Sourced && rule.Supplies(m)
}

// warnOnlyRule returns the Warn rule that leaves a mark of ours in place, or nil. That is the rule that set the mark,
// or any Warn rule that declares the mark once an edit has ended the rule that set it.
func warnOnlyRule(p *policy.Policy, subject policy.Subject, m mark, e ledger.Entry, d Demand) *policy.Rule {
	named := p.Rules.Named(e.Rule)
	switch {
	case !e.Ours() && !e.HasRelease():
		return nil
	case named != nil && named.Warn:
		return named
	case named != nil && d.recordedRuleFits && (named.SelectsLabels(subject.Labels) || selectedEarlier(named, subject, e)):
		return nil
	}
	for _, rule := range p.Rules.All {
		if !rule.Warn {
			continue
		}
		_, declares := rule.Declares(m)
		inherits, renamed := declares && len(d.Stakes) == 0, e.WarnOnly && couldSet(rule, m, e)
		withinGrant := !rule.Defers() || rule.Team == p.TeamOf(e.Rule) && p.Teams[rule.Team].Selects(subject.Node.Name, subject.Labels)
		if (inherits || renamed) && withinGrant {
			return rule
		}
	}
	return nil
}

// releaseOutlivedItsRule reports whether the rule that a release was made under has
// stopped applying. The release then ends, even if another rule now wants the taint.
//
// The rule is known by its name, which another may have taken in an edit of the
// policy. So after an edit it takes more than the name, since a rename ends no release.
func releaseOutlivedItsRule(p *policy.Policy, before Demand, v *version, m mark) bool {
	d, e := v.demands[m], v.ledger.Entries[m]
	rule := p.Rules.Named(e.Rule)
	if !e.HasRelease() || rule == nil || d.Has(e.Rule) {
		return false
	}
	samePolicy := p.Revision != 0 && p.Revision == v.ledger.Stamp.Revision && rule.Revision <= v.ledger.Stamp.Joined
	endedByThisWrite := before.Has(e.Rule)
	endedByARelabel := d.recordedRuleFits && !rule.SelectsLabels(v.subject.Labels) && selectedEarlier(rule, v.subject, e)
	return samePolicy || endedByThisWrite || endedByARelabel || !d.Protected()
}

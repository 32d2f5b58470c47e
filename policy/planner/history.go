package planner

import (
	"errors"
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// withHistory returns the demand on a mark that has a ledger entry. It adds the rules and guards that have a say only
// because of what the entry records. Each rule that a relabel has deselected goes into relabelled, with its old
// verdict.
func (ev evaluator) withHistory(in *Input, m mark, relabelled map[*policy.Rule]policy.Verdict) Demand {
	d, e := in.Demands[m], in.Entries[m]
	isNewer := e.Protected && in.May.Behind
	isUnknown := (e.Protected || e.HasRelease()) && !ev.policy.Knows(e.Rule)
	if isNewer || isUnknown {
		return Demand{ProtectedByNewerPolicy: true, recordedRule: e.Rule}
	}
	if !policy.IsLabel(m) && in.Marks.Get(m).Present {
		d = withRelabelled(d, ev.relabelledClauses(in, m, relabelled), in.May.Initializing)
	}
	if rule := warnOnlyRule(ev.policy, in.Subject, m, e, d); rule != nil && !ev.enforceWarn {
		d.Stakes = append(d.Stakes, Stake{
			basis{state: warnOnly}, policy.Want{Mark: m, Value: e.Value, Sourced: e.Sourced}, rule,
		})
	}
	slices.SortStableFunc(d.Stakes, func(a, b Stake) int { return a.Rule.Order - b.Rule.Order })
	slices.SortStableFunc(d.covers, func(a, b cover) int { return a.guard.Order - b.guard.Order })
	return d
}

// resumeWaits lets each relabelled rule go on with its waits, if the rule still has a stake in a taint.
func resumeWaits(in *Input, relabelled map[*policy.Rule]policy.Verdict) {
	if len(relabelled) == 0 {
		return
	}
	for _, m := range sortedMarks(in.Entries) {
		for _, s := range in.Demands[m].Stakes {
			if v, found := relabelled[s.Rule]; found {
				in.overrule(s.Rule, v, &in.steps)
				delete(relabelled, s.Rule)
			}
		}
	}
}

// ledgerIsFromNewerPolicy reports whether the ledger was written under a policy,
// or by a release, that this replica does not have.
func ledgerIsFromNewerPolicy(p *policy.Policy, l ledger.Ledger) bool {
	laterRevision := p.Revision != 0 && l.Stamp.Revision > p.Revision
	laterPart := p.TeamsSyncedTo != 0 && l.Stamp.Joined > p.TeamsSyncedTo
	return laterRevision || laterPart || p.ID == "" || errors.Is(l.Problem, ledger.ErrNewer)
}

// recordedRuleFits reports whether the rule or guard that now has the entry's name could have made the entry.
// If not, the entry's maker has been renamed, edited or deleted.
func recordedRuleFits(p *policy.Policy, node string, m mark, e ledger.Entry) bool {
	if rule := p.Rules.Named(e.Rule); rule != nil {
		return couldSet(rule, m, e) && rule.SelectsName(node)
	}
	guard := p.Guards.Named(e.Rule)
	return guard != nil && guard.Covers(m) && guard.SelectsName(node)
}

// selectedEarlier reports whether the rule's selector matches any labels that the entry records.
func selectedEarlier(rule *policy.Rule, subject policy.Subject, e ledger.Entry) bool {
	return slices.ContainsFunc(e.Matched, func(was ledger.Matched) bool {
		return rule.SelectsLabels(was.Over(metadataOf(subject)).Labels)
	})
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
	case named != nil && d.recordedRuleFits &&
		(named.SelectsLabels(subject.Labels) || selectedEarlier(named, subject, e)):
		return nil
	}
	for _, rule := range p.Rules.All {
		if !rule.Warn {
			continue
		}
		_, declares := rule.Declares(m)
		inherits := declares && len(d.Stakes) == 0
		isSuccessor := inherits || e.WarnOnly && couldSet(rule, m, e) // The rule may have been renamed.
		withinGrant := !rule.Defers() ||
			rule.Team == p.TeamOf(e.Rule) && p.Teams[rule.Team].Selects(subject.Node.Name, subject.Labels)
		if isSuccessor && withinGrant {
			return rule
		}
	}
	return nil
}

// releaseOutlivedItsRule reports whether the rule that a release was made under has
// stopped applying. The release then ends, even if another rule now wants the taint.
//
// The ledger knows the rule only by its name, and an edit of the policy may have given that name to another rule.
// Renaming a rule must end no release, so after an edit there has to be a further sign.
func releaseOutlivedItsRule(p *policy.Policy, before Demand, v *version, m mark) bool {
	d, e := v.Demands[m], v.ledger.Entries[m]
	rule := p.Rules.Named(e.Rule)
	if !e.HasRelease() || rule == nil || d.Has(e.Rule) {
		return false
	}
	samePolicy := p.Revision != 0 && p.Revision == v.ledger.Stamp.Revision && rule.Revision <= v.ledger.Stamp.Joined
	endedByThisWrite := before.Has(e.Rule)
	endedByARelabel := d.recordedRuleFits &&
		!rule.SelectsLabels(v.Subject.Labels) && selectedEarlier(rule, v.Subject, e)
	return samePolicy || endedByThisWrite || endedByARelabel || !d.Protected()
}

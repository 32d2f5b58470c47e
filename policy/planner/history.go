package planner

import (
	"errors"
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// withHistory returns the demand on a mark that has a ledger entry, with the rules
// and guards added that have a say only because of what that entry records.
func withHistory(r request, ev evaluation, s state, m mark) demand {
	d, e := ev.demands[m], s.ledger.Entries[m]
	if e.Protected && knewMore(r.policy, s.ledger) {
		return demand{protectedByNewerPolicy: true, recordedRule: e.Rule}
	}
	if !policy.IsLabel(m) && s.marks.get(m).present {
		d = withRelabelled(d, relabelledClauses(r, ev.subject, m, e, d), s.ledger.Initializing)
	}
	if rule := warnOnlyRule(r, ev.subject, m, e, d); rule != nil {
		d.claims = append(d.claims, claim{basis{standing: warnOnly}, policy.Want{Mark: m, Value: e.Value, Sourced: e.Sourced}, rule})
	}
	slices.SortStableFunc(d.claims, func(a, b claim) int { return a.rule.Order - b.rule.Order })
	slices.SortStableFunc(d.covers, func(a, b cover) int { return a.guard.Order - b.guard.Order })
	return d
}

// knewMore reports whether what wrote the ledger knew more than this policy does.
func knewMore(p *policy.Policy, l ledger.Ledger) bool {
	laterRevision := p.Revision != 0 && l.Stamp.Revision > p.Revision
	return laterRevision || p.Hash == "" || errors.Is(l.Problem, ledger.ErrNewer)
}

// recordedRuleFits reports whether the rule or guard that has the entry's name now
// could have made the entry. If not, the one that did was renamed, edited or deleted.
func recordedRuleFits(p *policy.Policy, subject policy.Subject, m mark, e ledger.Entry) bool {
	if rule := p.Rules.Named(e.Rule); rule != nil {
		return couldSet(rule, m, e) && rule.SelectsName(subject.Node.Name)
	}
	guard := p.Guards.Named(e.Rule)
	return guard != nil && guard.Covers(m) && guard.SelectsName(subject.Node.Name)
}

// selectedEarlier reports whether the rule's selector matches any labels that the entry records.
func selectedEarlier(rule *policy.Rule, subject policy.Subject, e ledger.Entry) bool {
	return slices.ContainsFunc(e.Matched, func(was ledger.Matched) bool { return rule.SelectsLabels(was.Over(metadataOf(subject)).Labels) })
}

func couldSet(rule *policy.Rule, m mark, e ledger.Entry) bool {
	if _, declares := rule.Declares(m); declares || rule.Fences(m) {
		return true
	}
	return e.Sourced && rule.Supplies(m)
}

// warnOnlyRule returns the rule that set the mark and has since been switched to Warn, or nil.
func warnOnlyRule(r request, subject policy.Subject, m mark, e ledger.Entry, d demand) *policy.Rule {
	if r.enforceWarn {
		return nil
	}
	if !e.Ours() && !e.HasRelease() {
		return nil
	}
	named, enforcedAgain := r.policy.Rules.Named(e.Rule), false
	if named != nil && named.Warn {
		return named
	}
	if named != nil && d.recordedRuleFits {
		enforcedAgain = named.SelectsLabels(subject.Labels) || selectedEarlier(named, subject, e)
	}
	if e.WarnOnly && !enforcedAgain { // It may have been renamed since.
		all := r.policy.Rules.All
		if i := slices.IndexFunc(all, func(rule *policy.Rule) bool { return rule.Warn && couldSet(rule, m, e) }); i >= 0 {
			return all[i]
		}
	}
	return nil
}

// releaseOutlivedItsRule reports whether the rule that a release was made under has
// stopped applying. The release then ends, even if another rule now wants the taint.
//
// The rule is known by its name, which another may have taken in an edit of the
// policy. So after an edit it takes more than the name, since a rename ends no release.
func releaseOutlivedItsRule(o outcome, m mark) bool {
	d, e := o.after.demands[m], o.next.ledger.Entries[m]
	rule := o.policy.Rules.Named(e.Rule)
	if !e.HasRelease() || rule == nil || d.has(e.Rule) {
		return false
	}
	samePolicy := o.policy.Revision != 0 && o.policy.Revision == o.next.ledger.Stamp.Revision
	endedByThisWrite := o.before.demands[m].has(e.Rule)
	endedByARelabel := d.recordedRuleFits && !rule.SelectsLabels(o.after.subject.Labels) && selectedEarlier(rule, o.after.subject, e)
	return samePolicy || endedByThisWrite || endedByARelabel || !d.protected()
}

package planner

import (
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// entryFor returns the entry that describes the mark as it now is.
func entryFor(p position, s situation, winner *claim) ledger.Entry {
	e, d := p.entry, s.demand
	if !p.value.present && d.claims == nil {
		d.covers = nil // A guard has no say in a taint that is gone.
	}
	e.Value, e.Protected = p.value.text, p.value.present && d.protected()
	// An entry whose rule is in Warn mode keeps its matched labels for when the rule is enforced again.
	// So does one that is only left to go, to tell a relabel from an edit.
	e.WarnOnly = winner != nil && winner.state == warnOnly
	leftToGo := len(d.claims)+len(d.covers) == 0 && p.value.present && e.Ours()
	keepsMatched := e.WarnOnly && !e.Protected || leftToGo
	if !keepsMatched && !policy.IsLabel(s.mark) {
		e.Matched = d.matched()
	}
	holdsIt := p.value.present && e.Ours()
	if !s.stillInitializing && !holdsIt {
		e.Once = false
	}
	switch once := d.once(); {
	case !holdsIt:
		e.GoesWithRule = false
	case once != nil:
		e.GoesWithRule = e.Once && once.rule.Until != nil
	case e.GoesWithRule && d.wanted(e.Value).present: // Its rule has been edited to keep it on.
		e.GoesWithRule, e.Once = false, false
	}
	if !e.HasRelease() {
		e.State = ledger.On
		if e.Once && !p.value.present {
			e.State, e.Rule, e.Sourced, e.Matched = ledger.Spent, "", false, nil
		}
	}
	return signed(e, d, winner)
}

// signed returns the entry with the name of the rule or guard that it is for.
func signed(e ledger.Entry, d demand, winner *claim) ledger.Entry {
	var by policy.Clause
	var b claimReason
	var sourced bool
	switch {
	case winner != nil:
		by, b, sourced = winner.rule.Clause, winner.claimReason, winner.Sourced
	case e.Ours() && !e.Once: // It is still to be given back, in its old rule's name.
		return e
	case len(d.claims) > 0:
		by, b, sourced = d.claims[0].rule.Clause, d.claims[0].claimReason, d.claims[0].Sourced
	case len(d.covers) > 0:
		by, b = d.covers[0].guard.Clause, d.covers[0].claimReason
	default:
		return e
	}
	// A frozen rule does not take over another's entry: it may not apply at all.
	if b.state != frozen || !d.recordedRuleFits || e.Rule == "" {
		e.Rule, e.Sourced = by.Name, sourced
	}
	return e
}

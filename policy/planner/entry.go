package planner

import (
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// entryFor returns the entry that describes the mark as it now is.
func entryFor(p position, s situation, winner *Stake) ledger.Entry {
	e, d := p.entry, s.demand
	if !p.value.Present && d.Stakes == nil {
		d.covers = nil // A guard has no say in a taint that is gone.
	}
	e.Value, e.Protected = p.value.Text, p.value.Present && d.Protected()
	// An entry keeps its matched labels while its rule is in Warn mode, for when the rule is enforced again.
	// It also keeps them while the mark waits to be removed, so that a relabel can be told from an edit.
	e.WarnOnly = winner != nil && winner.state == warnOnly
	leftToGo := len(d.Stakes)+len(d.covers) == 0 && p.value.Present && e.Ours()
	keepsMatched := e.WarnOnly && !e.Protected || leftToGo
	if !keepsMatched && !policy.IsLabel(s.mark) {
		e.Matched = d.matched()
	}
	holdsIt := p.value.Present && e.Ours()
	if !holdsIt {
		e.Once = e.WasGivenOnce() && s.stillInitializing
	}
	e.Replaces = e.Replaces && holdsIt && s.stillInitializing
	switch once := d.once(); {
	case !holdsIt:
		e.GoesWithRule = false
	case once != nil:
		e.GoesWithRule = e.Once && once.Rule.EndedBy != ""
	case e.GoesWithRule && d.Wanted(e.Value).Present: // The rule has been edited to keep the taint on.
		e.GoesWithRule, e.Once = false, false
	}
	if !e.HasRelease() {
		e.State = ledger.On
		if e.Once && !p.value.Present {
			e.State, e.Rule, e.Sourced, e.Matched = ledger.Spent, "", false, nil
		}
	}
	return signed(e, d, winner)
}

// signed returns the entry with the name of the rule or guard that is responsible for the mark.
func signed(e ledger.Entry, d Demand, winner *Stake) ledger.Entry {
	var by policy.Clause
	var b basis
	var sourced bool
	switch {
	case winner != nil:
		by, b, sourced = winner.Rule.Clause, winner.basis, winner.Sourced
	case e.Ours() && !e.Once: // The mark has yet to be given back, in its old rule's name.
		return e
	case len(d.Stakes) > 0:
		by, b, sourced = d.Stakes[0].Rule.Clause, d.Stakes[0].basis, d.Stakes[0].Sourced
	case len(d.covers) > 0:
		by, b = d.covers[0].guard.Clause, d.covers[0].basis
	default:
		return e
	}
	// A frozen rule does not take over another rule's entry, since the frozen rule may not apply at all.
	if b.state != frozen || !d.recordedRuleFits || e.Rule == "" {
		e.Rule, e.Sourced = by.Name, sourced
	}
	return e
}

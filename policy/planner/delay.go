package planner

import (
	"time"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// delayStage is for and clearAfter: a rule starts, or ends, only once its condition has been so for a while.
var delayStage = stage{verdict: delayedVerdict}

// The phases of for and clearAfter.
const (
	// starting means that the rule's condition holds, but has not for as long as its for.
	starting Phase = "starting"
	active   Phase = "active"
	// clearing means that the condition is false, but has not been false for as long as its clearAfter.
	clearing Phase = "clearing"
)

func delayedVerdict(in *Input, rule *policy.Rule, v policy.Verdict) (_ policy.Verdict, p Output) {
	// A rule in Warn mode records nothing, so it reports at once what it would do in the end.
	if !rule.Delayed() || rule.Warn || !v.Selects() {
		return v, p
	}
	stored, holds, now := in.recordOf(rule, ".delay"), v.Applies(), in.world.Now
	if v.Unknown != nil {
		p.Keep(stored)
		return v, p
	}

	from := stored
	if from.Phase == "" && ownsAnyMark(in.policy, rule, in.ledger) {
		from = from.in(active, now) // It applied before it had these fields.
		from.edited = true
	}
	broken := in.touch.interrupts(stored)
	if broken || from.edited {
		from = from.restarted(holds, now)
	}
	stoppedHolding := stored.is(starting) && !holds
	holdsAgain := stored.is(clearing) && holds
	if broken || stoppedHolding || holdsAgain {
		p.interrupted = []string{stored.id()}
	}

	switch r := from.advanced(rule.Life, holds, now); {
	case r.is(starting):
		p.Await(r, waitUntil(r.Since.Add(rule.For), "matches, and starts once its for has passed"), now)
		return policy.Verdict{Failed: policy.PartFor}, p
	case r.is(clearing):
		p.Await(r, waitUntil(r.Since.Add(rule.ClearAfter), "no longer matches, and ends once its clearAfter has passed"), now)
		return policy.Verdict{Lingering: true, Sourced: recordedWants(in.policy, rule, in.ledger)}, p
	default:
		p.Keep(r)
		return v, p
	}
}

// isStarting reports whether the ledger has the rule in its for, so that it has not applied yet.
func isStarting(in *Input, rule *policy.Rule) bool {
	r := in.recordOf(rule, ".delay")
	return r.is(starting) && in.world.Now.Before(r.Since.Add(rule.For))
}

// restarted returns the record without any wait that it was in. An edit takes effect at once, so no clearAfter follows one.
func (r record) restarted(holds bool, now time.Time) record {
	endsAtOnce := r.edited && !holds
	if endsAtOnce || r.is(starting) || r.Phase == "" {
		r.Phase = ""
		return r
	}
	return r.in(active, now)
}

// advanced is the state machine of for and clearAfter.
func (r record) advanced(life policy.Life, holds bool, now time.Time) record {
	applied := r.is(active) || r.is(clearing)
	switch {
	case holds && applied:
		return r.in(active, now)
	case holds:
		r = r.in(starting, now)
		if now.Before(r.Since.Add(life.For)) {
			return r
		}
		return r.in(active, now)
	case applied:
		r = r.in(clearing, now)
		if now.Before(r.Since.Add(life.ClearAfter)) {
			return r
		}
	}
	return record{}
}

// entryBelongsTo reports whether a ledger entry is the rule's, under this name or one that no rule has any longer.
func entryBelongsTo(p *policy.Policy, rule *policy.Rule, m mark, e ledger.Entry) bool {
	orphaned := e.Rule != "" && p.Rules.Named(e.Rule) == nil && p.Guards.Named(e.Rule) == nil
	return couldSet(rule, m, e) && (e.Rule == rule.Clause.Name || orphaned)
}

func ownsAnyMark(p *policy.Policy, rule *policy.Rule, l ledger.Ledger) bool {
	for m, e := range l.Entries {
		w, declared := rule.Declares(m)
		// Another value, left by a rule that is gone, is no sign that this one has been renamed.
		anothers := declared && w.Value != e.Value && e.Rule != rule.Clause.Name
		if entryBelongsTo(p, rule, m, e) && !e.Timer.IsSet() && !anothers {
			return true
		}
	}
	return false
}

// recordedWants returns the marks of a deleted source object, from the ledger.
func recordedWants(p *policy.Policy, rule *policy.Rule, l ledger.Ledger) (wants []policy.Want) {
	for _, m := range sortedMarks(l.Entries) {
		if e := l.Entries[m]; e.Sourced && entryBelongsTo(p, rule, m, e) {
			wants = append(wants, policy.Want{Mark: m, Value: e.Value, Once: e.Once, Sourced: true})
		}
	}
	return wants
}

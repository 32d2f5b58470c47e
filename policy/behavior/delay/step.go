package delay

import (
	"maps"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	// starting means that the rule's condition holds, but has not for as long as its for.
	starting planner.Phase = "starting"
	active   planner.Phase = "active"
	// clearing means that the condition is false, but has not been false for as long as its clearAfter.
	clearing planner.Phase = "clearing"
)

// record needs nothing but its phase and its time.
type record = planner.Record[struct{}]

// Overrule implements [planner.Overruler].
func (Behavior) Overrule(in *planner.Input, rule *policy.Rule, v policy.Verdict, out *planner.Output) policy.Verdict {
	s := policy.SettingsOf[settings](rule)
	// A rule in Warn mode records nothing, so it reports at once what it would do in the end.
	if s == nil || rule.Warn {
		return v
	}
	stored, holds := planner.Recall[struct{}](in, rule), v.Applies()
	if v.Unknown != nil {
		out.Keep(stored)
		return v
	}
	from := stored
	if from.Phase == "" && ownsAnyMark(in, rule) { // The rule applied before it had these fields.
		from = from.In(active, in.Now)
		from.Edited = true
	}
	broken := stored.WasBroken(in)
	if broken || from.Edited {
		from = restarted(from, holds, in.Now)
	}
	stoppedHolding := stored.Phase == starting && !holds
	holdsAgain := stored.Phase == clearing && holds
	if broken || stoppedHolding || holdsAgain {
		out.Break(stored)
	}

	switch r := s.advance(from, holds, in.Now); r.Phase {
	case starting:
		out.Await(r, planner.WaitUntil(r.Since.Add(s.startAfter), "matches, and starts once its for has passed"))
		return policy.Verdict{Failed: policy.PartBehavior, Reason: "it has not held for as long as its for"}
	case clearing:
		const message = "no longer matches, and ends once its clearAfter has passed"
		out.Await(r, planner.WaitUntil(r.Since.Add(s.clearAfter), message))
		return policy.Verdict{Lingering: true, Sourced: recordedWants(in, rule)}
	default:
		out.Keep(r)
		return v
	}
}

// restarted ends any wait that the record is in. An edit takes effect at once, so no clearAfter follows an edit.
func restarted(r record, holds bool, now time.Time) record {
	endsAtOnce := r.Edited && !holds
	if endsAtOnce || r.Phase == starting || r.Phase == "" {
		return r.In("", now)
	}
	return r.In(active, now)
}

// advance is the state machine of for and clearAfter.
func (s *settings) advance(r record, holds bool, now time.Time) record {
	applied := r.Phase == active || r.Phase == clearing
	switch {
	case holds && applied:
		return r.In(active, now)
	case holds:
		r = r.In(starting, now)
		if now.Before(r.Since.Add(s.startAfter)) {
			return r
		}
		return r.In(active, now)
	case applied:
		r = r.In(clearing, now)
		if now.Before(r.Since.Add(s.clearAfter)) {
			return r
		}
	}
	return record{}
}

func ownsAnyMark(in *planner.Input, rule *policy.Rule) bool {
	for m, e := range in.Entries {
		w, declared := rule.Declares(m)
		// If a rule that is gone has left another value, this rule is not that one renamed.
		isAnothers := declared && w.Value != e.Value && e.Rule != rule.Clause.Name
		if in.IsEntryOf(rule, m) && !e.Timer.IsSet() && !isAnothers {
			return true
		}
	}
	return false
}

// recordedWants returns the marks of a deleted source object, from the ledger.
func recordedWants(in *planner.Input, rule *policy.Rule) (wants []policy.Want) {
	for _, m := range slices.SortedFunc(maps.Keys(in.Entries), taint.Compare) {
		if e := in.Entries[m]; e.Sourced && in.IsEntryOf(rule, m) {
			wants = append(wants, policy.Want{Mark: m, Value: e.Value, Once: e.Once, Sourced: true})
		}
	}
	return wants
}

package planner

import (
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// delay is how a rule with for or clearAfter stands on a node.
type delay struct {
	record record
	// wait is nil unless the rule is starting or clearing.
	wait *Wait
	// interrupted is the id of a stored wait that has been broken off, if there is one.
	interrupted string
}

// delayed returns the verdict as it counts once for and clearAfter are taken into account.
func delayed(r request, rule *policy.Rule, v policy.Verdict, l ledger.Ledger) (policy.Verdict, delay) {
	stored := recordOf(r, rule, topicDelay, l)
	switch {
	case !v.Selects():
		return v, delay{}
	case rule.Warn: // It records nothing, so it reports at once what it would do in the end.
		return v, delay{}
	case v.Unknown != nil:
		return v, delay{record: stored}
	}

	var d delay
	from, now := stored, r.world.Now
	if from.Phase == "" && hasHold(r.policy, rule, l) {
		from = from.in(active, now) // It applied before it had these fields.
		from.edited = true
	}
	broken := r.touch != nil && slices.Contains(r.touch.Interrupted, stored.id())
	if broken || from.edited {
		from = from.restarted(v.Applies(), now)
	}
	d.record = from.advanced(rule.Life, v.Applies(), now)
	if contradicted := stored.is(Starting) && !v.Applies() || stored.is(Clearing) && v.Applies(); broken || contradicted {
		d.interrupted = stored.id()
	}

	switch {
	case d.record.is(Starting):
		d.wait = &Wait{Ends: d.record.Since.Add(rule.For)}
		return policy.Verdict{Failed: policy.PartFor}, d
	case d.record.is(Clearing):
		d.wait = &Wait{Ends: d.record.Since.Add(rule.ClearAfter)}
		return policy.Verdict{Sourced: recordedWants(r.policy, rule, l)}, d
	default:
		return v, d
	}
}

// restarted returns the record without any wait that it was in. An edit takes effect at once, so no clearAfter follows one.
func (r record) restarted(holds bool, now time.Time) record {
	if endsAtOnce := r.edited && !holds; endsAtOnce || r.is(Starting) || r.Phase == "" {
		r.Phase = ""
		return r
	}
	return r.in(active, now)
}

// advanced is the state machine of for and clearAfter.
func (r record) advanced(life policy.Life, holds bool, now time.Time) record {
	applied := r.is(active) || r.is(Clearing)
	switch {
	case holds && applied:
		return r.in(active, now)
	case holds:
		if r = r.in(Starting, now); now.Before(r.Since.Add(life.For)) {
			return r
		}
		return r.in(active, now)
	case applied:
		if r = r.in(Clearing, now); now.Before(r.Since.Add(life.ClearAfter)) {
			return r
		}
	}
	return r.ended()
}

// madeBy reports whether a ledger entry is the rule's, under this name or one that no rule has any longer.
func madeBy(p *policy.Policy, rule *policy.Rule, m mark, e ledger.Entry) bool {
	orphaned := p.Rules.Named(e.Rule) == nil && p.Guards.Named(e.Rule) == nil
	named := e.Rule == rule.Clause.Name
	return couldSet(rule, m, e) && (named || orphaned)
}

func hasHold(p *policy.Policy, rule *policy.Rule, l ledger.Ledger) bool {
	for m, e := range l.Entries {
		if madeBy(p, rule, m, e) {
			return true
		}
	}
	return false
}

// recordedWants stands in for what a source object wanted before it went.
func recordedWants(p *policy.Policy, rule *policy.Rule, l ledger.Ledger) (wants []policy.Want) {
	for _, m := range sortedMarks(l.Entries) {
		if e := l.Entries[m]; e.Sourced && madeBy(p, rule, m, e) {
			wants = append(wants, policy.Want{Mark: m, Value: e.Value, Once: e.Once, Sourced: true})
		}
	}
	return wants
}

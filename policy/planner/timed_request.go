package planner

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// MaxReason is the most characters that a reason may have.
const MaxReason = 200

// TimedRequest asks that the one taint which the same write adds or removes have an end.
//
// It travels in the touch annotation. So during an outage the lock refuses the write,
// and no taint is ever stored without the timer that was asked for.
type TimedRequest struct {
	Key    string             `json:"key"`
	Effect corev1.TaintEffect `json:"effect"`
	// For is a duration as a policy writes it. The end is set by the webhook's clock.
	For    string `json:"for"`
	Reason string `json:"reason,omitempty"`
}

type timedEnvelope struct {
	Timed *TimedRequest `json:"timed"`
}

// Annotation returns the value for the touch annotation.
func (r TimedRequest) Annotation() string {
	text, _ := json.Marshal(timedEnvelope{&r}) // Strings cannot fail to encode.
	return string(text)
}

// Duration checks the request, and returns how long it is for.
func (r TimedRequest) Duration() (time.Duration, error) {
	d, err := times.ParseDuration(r.For)
	switch {
	case err != nil || d <= 0:
		return 0, fmt.Errorf("%s is no length of time; write a number and a unit, such as 30m, 2h or 7d", plaintext.Quote(r.For))
	case utf8.RuneCountInString(r.Reason) > MaxReason:
		return 0, fmt.Errorf("the reason has %d characters, and may have %d", utf8.RuneCountInString(r.Reason), MaxReason)
	default:
		return d, nil
	}
}

// timedIn returns the write's request that its edit have an end, or nil.
func timedIn(w Write) *TimedRequest {
	if !w.touches() || !w.mutable() {
		return nil
	}
	var e timedEnvelope
	if json.Unmarshal([]byte(w.New.Annotations[names.Touch]), &e) != nil {
		return nil
	}
	return e.Timed
}

// editIn returns the edit that the request is about.
func (r TimedRequest) editIn(w Write) edit {
	m := mark{Key: r.Key, Effect: r.Effect}
	return edit{m, marksOf(w.Old).get(m), marksOf(w.New).get(m)}
}

// refuseTimed returns why the write's request cannot be granted, or nil. Whether the
// actor may make the edit at all is judged as for any other write.
func refuseTimed(a *authorizer, timed *TimedRequest) *Denial {
	if timed == nil {
		return nil
	}
	e := timed.editIn(a.write)
	invalid := func(format string, args ...any) *Denial {
		return &Denial{Reason: Invalid, Message: fmt.Sprintf(format, args...)}
	}
	_, err := timed.Duration()
	switch {
	case err != nil:
		return invalid("%v", err)
	case !a.how.may.record:
		return invalid("an end cannot be recorded on node %s: no policy is in force, or its ledger cannot be written", a.write.Old.Name)
	case policy.IsLabel(e.mark) || e.from.present == e.to.present || !maps.Equal(a.write.Old.Labels, a.write.New.Labels):
		return invalid("a write with an end must add or remove the taint that it names, and change no label")
	case taint.Reserved(e.mark.Key):
		return invalid("taint %s belongs to %s", e, taint.Owner(e.mark.Key))
	case e.from.present && !a.before.demands[e.mark].winner(e.from.text).applies():
		return invalid("no rule would put %s back on node %s, so its removal cannot have an end; use kubectl taint", e, a.write.Old.Name)
	case e.from.present:
		return nil
	}

	d := a.requested().demands[e.mark]
	if by := a.refusers(d.protectors()); len(by) > 0 {
		protected, changes := protection(a.policy, violation{e, by})
		return &Denial{Reason: Forbidden, Changes: changes, Message: fmt.Sprintf(
			"%q may not put a timer on taint %s on node %s, because the timer would remove it: it is %s. Add it with kubectl taint, or ask someone who is allowed",
			a.write.Actor.Username, e, a.write.Old.Name, protected)}
	}
	if winner := d.winner(e.to.text); winner != nil {
		return invalid("%s keeps %s on node %s, so a timer could not take it off; use kubectl taint", winner.rule.Clause, e, a.write.Old.Name)
	}
	return nil
}

// grantTimed records the end that the write asks for, once its edits have been judged.
func grantTimed(a *authorizer, timed *TimedRequest, grant ledger.Grant, l ledger.Ledger, j judgement) judgement {
	e := timed.editIn(a.write)
	entry := l.Entries[e.mark]
	duration, _ := timed.Duration() // The request would have been refused.
	grant.Until, grant.Reason = grant.At.Add(duration), timed.Reason
	switch {
	case e.to.present:
		grant.Groups = a.write.Actor.Groups
		entry.Value, entry.Timer = e.to.text, grant
		j.permitted = slices.DeleteFunc(j.permitted, func(other Change) bool { return other.Text() == e.String() })
		j.permitted = append(j.permitted, e.attempted(timer))
	case entry.HasRelease():
		grant.Until = a.before.demands[e.mark].releaseEnd(grant)
		entry.Release = grant
	case j.free[e.mark] == e: // An unprotected taint would otherwise be put back.
		entry = released(entry, e, grant)
		j.released = append(j.released, e.attempted(ruleNamed(entry.Rule)))
		delete(j.free, e.mark)
	default: // The removal was undone.
		return j
	}
	l.Entries[e.mark] = entry
	return j
}

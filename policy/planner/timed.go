package planner

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// MaxReason is the most characters that a reason may have.
const MaxReason = 200

// TimedRequest gives an end or a reason to the one taint that the same write adds or removes. If the write leaves that
// taint alone, the request renews the taint's timer or release, or ends the node's place in the taint's rule.
//
// The request travels in the touch annotation.
// So during an outage the lock refuses the write, and no taint is ever stored without the timer that was asked for.
type TimedRequest struct {
	Key    string             `json:"key"`
	Effect corev1.TaintEffect `json:"effect"`
	// For is a duration as a policy writes it, or empty for no end. The end is set by the webhook's clock.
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

// Duration checks the request, and returns how long it is for, or 0 if it has no end.
func (r TimedRequest) Duration() (time.Duration, error) {
	d, _ := times.ParseDuration(r.For) // It is 0 after an error.
	switch {
	case r.For != "" && d <= 0:
		return 0, fmt.Errorf(
			"%s is no length of time; write a number above 0 and one of the units s, m, h and d, such as 30m or 7d",
			plaintext.Quote(r.For))
	case utf8.RuneCountInString(r.Reason) > MaxReason:
		return 0, fmt.Errorf("the reason has %d characters, and may have %d",
			utf8.RuneCountInString(r.Reason), MaxReason)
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
	return edit{m, marksOf(w.Old).Get(m), marksOf(w.New).Get(m)}
}

// refuseTimed returns why the write's timed request is refused, or nil.
// Whether the actor may make the edit at all is judged as for any other write.
func refuseTimed(a *authorizer, timed *TimedRequest) *Denial {
	if timed == nil {
		return nil
	}
	e := timed.editIn(a.write)
	invalid := func(format string, args ...any) *Denial {
		return &Denial{Reason: Invalid, Changes: changesOf(e), Message: fmt.Sprintf(format, args...)}
	}
	_, err := timed.Duration()
	node, entry := a.write.Old.Name, a.before.ledger.Entries[e.mark]
	renews, heldUp := e.from == e.to, a.before.steps.releasable[e.mark]
	revalues := e.from.Present && e.to.Present && !renews
	switch {
	case err != nil:
		return invalid("%v", err)
	case !a.how.May.Record:
		return invalid(
			"an end or a reason cannot be recorded on node %s: no policy is in force, or its ledger cannot be written",
			node)
	case policy.IsLabel(e.mark) || revalues || !maps.Equal(a.write.Old.Labels, a.write.New.Labels):
		return invalid("a write with an end or a reason may change no label, and no value of the taint that it names")
	case taint.Reserved(e.mark.Key):
		return invalid("taint %s belongs to %s", e, taint.Owner(e.mark.Key))
	case renews && e.to.Present && !entry.Timer.IsSet():
		return invalid(
			"node %s has %s already, and not from \"taintkeeper taint\"; to give it an end, take it off first",
			node, e)
	case renews && !e.to.Present && entry.State != ledger.Released && heldUp == nil:
		return invalid("node %s has no taint %s, and no release of it", node, e.mark)
	case e.to.Present:
		return refuseTimer(a, e)
	}
	d := a.before.Demands[e.mark]
	if timed.For != "" && !d.Winner(entry.Value).applies() {
		return invalid("no rule would put %s back on node %s, so its removal cannot have an end; leave out --for",
			e, node)
	}
	if heldUp != nil { // The rule may have stopped applying, but it still says who may release the node.
		d = d.With(Stake{Want: policy.Want{Mark: e.mark}, Rule: heldUp})
	}
	if by := a.refusers(d.protectors()); renews && len(by) > 0 {
		return denyForbidden(a.policy, a.write, []violation{{removalOf(d, e.mark), by}})
	}
	return nil
}

// changesOf describes what a request was about, for the audit.
func changesOf(e edit) []Change {
	if e.from == e.to || policy.IsLabel(e.mark) {
		return nil
	}
	return []Change{e.attempted(timer)}
}

// removalOf returns the edit that a release of a rule's taint stands for.
func removalOf(d Demand, m mark) edit { return edit{mark: m, from: Valued(d.declaredValue(""))} }

// refuseTimer is refuseTimed for a taint that is to be on the node.
func refuseTimer(a *authorizer, e edit) *Denial {
	d := a.requested().Demands[e.mark]
	if by := a.refusers(d.protectors()); len(by) > 0 {
		protected, changes := protection(a.policy, violation{edit{mark: e.mark, to: e.to}, by})
		return &Denial{Reason: Forbidden, Changes: changes, Message: fmt.Sprintf(
			"%q may not remove taint %s from node %s, and so may not give it an end or a reason: "+
				"it is %s. Add it with kubectl taint, or ask someone who is allowed",
			a.write.Actor.Username, e, a.write.Old.Name, protected)}
	}
	if w := a.requested().steps.wishes[e.mark]; w.Verb == Expire && w.By != timer {
		return &Denial{
			Reason: Invalid, Changes: changesOf(e),
			Message: fmt.Sprintf("%s keeps %s off node %s", w.By, e, a.write.Old.Name),
		}
	}
	if winner := d.Winner(e.to.Text); winner != nil {
		return &Denial{Reason: Invalid, Changes: changesOf(e), Message: fmt.Sprintf(
			"%s keeps %s on node %s, so it cannot have an end or a reason of its own; use kubectl taint",
			winner.Rule.Clause, e, a.write.Old.Name)}
	}
	return nil
}

// recordTimed records what the write asks for, once its edits have been judged.
func recordTimed(
	a *authorizer, timed *TimedRequest, exception ledger.Exception, l ledger.Ledger, j judgement,
) judgement {
	e := timed.editIn(a.write)
	entry, d := l.Entries[e.mark], a.before.Demands[e.mark]
	exception.Reason = timed.Reason
	if duration, _ := timed.Duration(); duration > 0 { // The request would have been refused.
		exception.Until = exception.At.Add(duration)
	}
	switch {
	case e.to.Present:
		exception.Groups, exception.Reason = a.write.Actor.Groups, cmp.Or(exception.Reason, entry.Timer.Reason)
		entry.Value, entry.Timer = e.to.Text, exception
		j.permitted = slices.DeleteFunc(j.permitted, func(other Change) bool { return other.Text() == e.String() })
		j.permitted = append(j.permitted, edit{mark: e.mark, to: e.to}.attempted(timer))
	case entry.HasRelease():
		if !e.from.Present {
			exception.Reason = cmp.Or(exception.Reason, entry.Release.Reason)
			j.released = append(j.released, removalOf(d, e.mark).attempted(ruleNamed(entry.Rule)))
		}
		exception.Until = d.releaseEnd(exception)
		entry.Release = exception
	case j.free[e.mark] == e: // An unprotected taint would otherwise be put back.
		entry = releasedEntry(entry, e, exception)
		j.released = append(j.released, e.attempted(ruleNamed(entry.Rule)))
		delete(j.free, e.mark)
	case !e.from.Present: // The node has a place, but not this taint.
		entry = releasedEntry(entry, e, exception)
		j.released = append(j.released, removalOf(d, e.mark).attempted(a.before.steps.releasable[e.mark].Clause))
	default: // The removal was undone.
		return j
	}
	l.Entries[e.mark] = entry
	return j
}

// timer is what the end of a timed taint is put down to.
var timer = policy.Clause{Kind: policy.KindTimer, Name: string(policy.KindTimer)}

// endTimers takes off each taint that somebody added for a limited time, once that time is up.
func (v *version) endTimers(in *Input) {
	for m, e := range in.Entries {
		if !e.Timer.IsSet() {
			continue
		}
		d, setter := in.Demands[m], authenticationv1.UserInfo{Username: e.Timer.By, Groups: e.Timer.Groups}
		isUp := e.Timer.Ends() && !in.Now.Before(e.Timer.Until)
		switch winner := d.Winner(e.Value); {
		case in.Edited(m) || !in.Marks.Get(m).Present: // Somebody has taken the taint over, or off.
		case !isUp || !in.May.finish || !in.May.Alter(m) || d.ProtectedByNewerPolicy:
			v.steps.Wish(m, Wish{Verb: Leave})
			v.steps.LookAgain(e.Timer.Until)
			continue
		case len(refusers(in.Policy, setter, d.protectors())) == 0 && !takesOver(winner, e, in.May):
			if v.steps.wishes[m].Verb != Expire {
				v.steps.Wish(m, Wish{Verb: Expire, By: timer})
			}
		case winner != nil: // A rule keeps the taint on by now, and the taint goes with that rule.
			e.Origin, e.Previous = ledger.Added, ""
		default: // The taint has since got a guard that does not allow its setter.
		}
		e.Timer = ledger.Exception{}
		v.steps.entries = put(v.steps.entries, m, e)
	}
}

// takesOver reports whether a rule keeps a timed taint on once its time is up.
// A rule that would need a permit to give the taint does not.
func takesOver(winner *Stake, e ledger.Entry, may Permissions) bool {
	if winner == nil {
		return false
	}
	if winner.state == live {
		hasGivenIt := e.Ours() && e.Previous != e.Value
		mayGiveIt := may.Set(winner.Mark, winner) && !may.Paused
		return hasGivenIt || mayGiveIt
	}
	return e.Ours()
}

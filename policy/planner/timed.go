package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// timer is what the end of a timed taint is put down to.
var timer = policy.Clause{Kind: policy.KindTimer, Name: string(policy.KindTimer)}

// timedIn returns the write's request that its edit have an end, or nil.
func timedIn(w Write) *TimedRequest {
	if !w.touches() || !w.mutable() {
		return nil
	}
	return timedRequestIn(w.New.Annotations[names.Touch])
}

// timedEdit returns the edit that the write's request is about.
func (c court) timedEdit() edit {
	m := mark{Key: c.timed.Key, Effect: c.timed.Effect}
	return edit{m, c.stored.marks.get(m), marksOf(c.write.New).get(m)}
}

// refuseTimed returns why the write's request cannot be granted, or nil. Whether the
// actor may make the edit at all is judged as for any other write.
func (c court) refuseTimed() *Denial {
	if c.timed == nil {
		return nil
	}
	e := c.timedEdit()
	invalid := func(format string, args ...any) *Denial {
		return &Denial{Reason: Invalid, Message: fmt.Sprintf(format, args...)}
	}
	_, err := c.timed.Duration()
	switch {
	case err != nil:
		return invalid("%v", err)
	case !permissionsOf(c.request, c.stored.ledger).record:
		return invalid("an end cannot be recorded on node %s: no policy is in force, or its ledger cannot be written", c.write.Old.Name)
	case policy.IsLabel(e.mark) || e.from.present == e.to.present || !maps.Equal(c.write.Old.Labels, c.write.New.Labels):
		return invalid("a write with an end must add or remove the taint that it names, and change no label")
	case taint.Reserved(e.mark.Key):
		return invalid("taint %s belongs to %s", e, taint.Owner(e.mark.Key))
	case e.from.present && !c.before.demands[e.mark].wanted(e.from.text).present:
		return invalid("no rule would put %s back on node %s, so its removal cannot have an end; use kubectl taint", e, c.write.Old.Name)
	case e.from.present:
		return nil
	}

	d := c.requested().demands[e.mark]
	if by := c.refusers(d.protectors()); len(by) > 0 {
		protection, changes := c.protection(violation{e, by})
		return &Denial{Reason: Forbidden, Changes: changes, Message: fmt.Sprintf(
			"%q may not put a timer on taint %s on node %s, because the timer would remove it: it is %s. Add it with kubectl taint, or ask someone who is allowed",
			c.write.Actor.Username, e, c.write.Old.Name, protection)}
	}
	if winner := d.winner(e.to.text); winner != nil {
		return invalid("%s keeps %s on node %s, so a timer could not take it off; use kubectl taint", winner.rule.Clause, e, c.write.Old.Name)
	}
	return nil
}

// asked returns how long a request that has not been refused is for.
func (r request) asked() time.Duration {
	duration, _ := r.timed.Duration()
	return duration
}

// grantTimed records the end that the write asks for, once its edits have been judged.
func (c court) grantTimed(l ledger.Ledger, j judgement) judgement {
	e := c.timedEdit()
	entry := l.Entries[e.mark]
	grant := c.grant()
	grant.Until, grant.Reason = grant.At.Add(c.asked()), c.timed.Reason
	switch {
	case e.to.present:
		grant.Groups = c.groupsThatCount(c.requested().demands[e.mark].protectors())
		entry.Value, entry.Timer = e.to.text, grant
		j.permitted = append(slices.DeleteFunc(j.permitted, func(other Change) bool { return other.Taint == e.String() }), e.attempted(timer))
	case entry.HasRelease():
		grant.Until = c.before.demands[e.mark].releaseEnd(grant)
		entry.Release = grant
	case j.free[e.mark] == e: // An unprotected taint would otherwise be put back.
		entry = c.released(entry, e)
		entry.Release = grant
		j.released = append(j.released, e.attempted(ruleNamed(entry.Rule)))
		delete(j.free, e.mark)
	default: // The removal was undone.
		return j
	}
	l.Entries[e.mark] = entry
	return j
}

// groupsThatCount returns those of the actor's groups that the policy allows here.
func (c court) groupsThatCount(protectors []protector) []string {
	allowed := c.policy.Allow
	for _, p := range protectors {
		allowed = allowed.And(p.allow)
	}
	return slices.DeleteFunc(slices.Clone(c.write.Actor.Groups), func(group string) bool {
		return !allowed.Include(authenticationv1.UserInfo{Groups: []string{group}})
	})
}

// timerOverruled reports whether the taint has since got a protector that does not allow whoever set its timer.
func timerOverruled(o outcome, m mark) bool {
	t := o.next.ledger.Entries[m].Timer
	return t.IsSet() && len(refusers(o.policy, authenticationv1.UserInfo{Username: t.By, Groups: t.Groups}, o.after.demands[m].protectors())) > 0
}

// followTimer takes a taint off whose time is up.
func followTimer(p position, s situation, may permissions, winner *claim) position {
	timeIsUp := may.finish && may.alter(s.mark) && !s.now.Before(p.entry.Timer.Until)
	switch {
	case s.edited || !p.value.present: // Somebody has taken it over, or off.
	case !timeIsUp:
		return p
	case winner != nil: // A rule wants it by now, and it goes with that.
		p.entry.Origin, p.entry.Previous = ledger.Added, ""
	case !s.timerOverruled:
		p = p.set(value{}, timer)
	}
	p.entry.Timer = ledger.Grant{}
	return p
}

// Ending is the end of a release or of a timed taint.
type Ending struct {
	// Change is what that did to the taint.
	Change  Change
	Message string
}

func (o outcome) endings() (all []Ending) {
	if !o.ledgerChanged {
		return nil
	}
	for _, m := range sortedMarks(o.stored.ledger.Entries) {
		was, is := o.stored.ledger.Entries[m], o.next.ledger.Entries[m]
		e := edit{m, o.stored.marks.get(m), o.next.marks.get(m)}
		end := func(what string, grant ledger.Grant, by policy.Clause) {
			ending := Ending{Message: fmt.Sprintf("%s by %s has ended", what, grant.By)}
			if e.from != e.to {
				ending.Change = e.planned(by).Change()
			}
			all = append(all, ending)
		}
		if was.HasRelease() && !is.HasRelease() {
			end("the release of "+m.String(), was.Release, ruleNamed(was.Rule))
		}
		if was.Timer.IsSet() && !is.Timer.IsSet() {
			end("the timer set on "+m.String(), was.Timer, timer)
		}
	}
	return all
}

// newGrants yields each release and timer that this write makes, with Until set to when it really ends.
func (o outcome) newGrants(yield func(mark, ledger.Grant) bool) {
	if len(o.released)+len(o.permitted) == 0 {
		return
	}
	for _, m := range sortedMarks(o.next.ledger.Entries) {
		was, is := o.stored.ledger.Entries[m], o.next.ledger.Entries[m]
		grant := is.Timer
		isNew := grant.IsSet() && !grant.At.Equal(was.Timer.At)
		if is.HasRelease() {
			grant, isNew = is.Release, !is.Release.At.Equal(was.Release.At)
			grant.Until = o.after.demands[m].releaseEnd(grant)
		}
		if isNew && !yield(m, grant) {
			return
		}
	}
}

// terms says how long the write's first release or timer lasts, and why it was made.
func (o outcome) terms() string {
	for _, grant := range o.newGrants {
		return strings.TrimSuffix(lasts(grant)+": "+grant.Reason, ": ")
	}
	return ""
}

func lasts(grant ledger.Grant) string {
	if grant.Until.IsZero() {
		return "until it is put back"
	}
	return "until " + grant.Until.UTC().Format(time.RFC3339)
}

func (o outcome) releaseWarnings() (all []string) {
	for m, grant := range o.newGrants {
		switch e := o.next.ledger.Entries[m]; {
		case !e.HasRelease():
		case o.timed == nil:
			all = append(all, fmt.Sprintf("this is a release, %s: %s of %s", lasts(grant), m, ruleNamed(e.Rule)))
		case grant.Until.Sub(grant.At) < o.asked():
			all = append(all, fmt.Sprintf("the release lasts only %s, because of its rule's releaseFor", lasts(grant)))
		}
	}
	return all
}

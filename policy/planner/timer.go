package planner

import (
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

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

// takesOver reports whether a rule keeps a timed taint on once its time is up. A rule that would need a permit to give the taint does not.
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

package planner

import (
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// timerStage takes off a taint that somebody added for a limited time. Its record is part of the taint's own entry.
var timerStage = stage{wants: timerWants}

// timer is what the end of a timed taint is put down to.
var timer = policy.Clause{Kind: policy.KindTimer, Name: string(policy.KindTimer)}

func timerWants(in *Input) (p Output) {
	for m, e := range in.ledger.Entries {
		if !e.Timer.IsSet() {
			continue
		}
		d, setter := in.demands[m], authenticationv1.UserInfo{Username: e.Timer.By, Groups: e.Timer.Groups}
		switch winner := d.Winner(e.Value); {
		case in.edited[m].from.Present || !in.marks.Get(m).Present: // Somebody has taken it over, or off.
		case !e.Timer.Ends() || in.world.Now.Before(e.Timer.Until) || !in.may.finish || !in.may.Alter(m) || d.protectedByNewerPolicy:
			p.Wish(m, Wish{Verb: Leave})
			p.LookAgain(e.Timer.Until, in.world.Now)
			continue
		case len(refusers(in.policy, setter, d.protectors())) == 0 && !takesOver(winner, e, in.may):
			p.Wish(m, Wish{Verb: Expire, By: timer})
		case winner != nil: // A rule keeps it on by now, and it goes with that.
			e.Origin, e.Previous = ledger.Added, ""
		default: // It has since got a guard that does not allow its setter.
		}
		e.Timer = ledger.Exception{}
		p.entries = put(p.entries, m, e)
	}
	return p
}

// takesOver reports whether a rule keeps a taint on whose time is up. One that could not give the node that taint now does not.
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

package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// rollStage is maxUnavailable. A node gets a rule's taints only once backfill has given it a place.
// This file says who needs a place, and roll_place.go follows the place in the node's ledger.
var rollStage = stage{verdict: rolledVerdict, wants: rollWants}

// share is what a node has of the taints that a rule keeps on.
type share struct {
	// due holds those that it lacks, and is not released from. evicting holds the NoExecute taints that it has.
	due, evicting []Change
	// on counts those that it has, and released those that it is released from.
	on, released int
}

// keptTaints returns the taints that a rule keeps on the nodes that it applies to.
func keptTaints(rule *policy.Rule, v policy.Verdict) []policy.Want {
	return slices.DeleteFunc(slices.Clone(wantsOf(rule, v)), func(w policy.Want) bool { return w.Once || policy.IsLabel(w.Mark) })
}

func shareOf(in *Input, rule *policy.Rule, v policy.Verdict) (s share) {
	for _, w := range keptTaints(rule, v) {
		c, found, e := Stake{Want: w, Rule: rule}, in.marks.Get(w.Mark), in.ledger.Entries[w.Mark]
		isReleased := func(m mark) bool { return Demand{Stakes: []Stake{c}}.Released(in.ledger.Entries[m], in.world.Now) }
		// A value that is somebody else's to choose is as good as the rule's own.
		settled := c.Sets(found) || c.LeavesAlone(e) || isReleased(w.Mark) || isLaterRules(in.policy, rule, e)
		switch {
		case found.Present && settled:
			s.on++
			if w.Mark.Effect == corev1.TaintEffectNoExecute {
				s.evicting = append(s.evicting, edit{mark: w.Mark, to: found}.planned(rule.Clause))
			}
		case isReleased(w.Mark), rule.Drains(w.Mark) && isReleased(policy.DrainTaintOf(w.Mark)):
			s.released++
		default:
			change := edit{w.Mark, found, Valued(w.Value)}.planned(rule.Clause)
			change.Drains = rule.Drains(w.Mark)
			s.due = append(s.due, change)
		}
	}
	return s
}

func isLaterRules(p *policy.Policy, rule *policy.Rule, e ledger.Entry) bool {
	other := p.Rules.Named(e.Rule)
	return e.Ours() && other != nil && other.Order > rule.Order
}

// rolledVerdict lets a queued node keep what it has from the rule, and get nothing more.
func rolledVerdict(in *Input, rule *policy.Rule, v policy.Verdict) (_ policy.Verdict, p Output) {
	if !rule.HasPlaces() || rule.Warn || !v.Applies() || v.Lingering || !rule.SelectsLabels(in.subject.Labels) {
		return v, p
	}
	due := shareOf(in, rule, v).due
	if len(due) == 0 || mayGoOn(in, rule) {
		return v, p
	}
	evicts := slices.ContainsFunc(due, Change.IsNoExecute)
	for _, c := range due {
		if !in.policy.Paused {
			p.Needs = append(p.Needs, Need{Kind: Place, Change: c, Evicts: evicts})
		}
	}
	v.Lingering = true
	return v, p
}

// mayGoOn reports whether the node has a place, gets one now, or was being drained before the rule became a roll.
func mayGoOn(in *Input, rule *policy.Rule) bool {
	canRecord := in.may.Record && !ledgerIsFromNewerPolicy(in.policy, in.ledger)
	granted := in.touch.permit(Place, rule, "") != nil && canRecord && !in.policy.Paused
	unpaced := in.touch != nil && in.touch.unpaced
	return granted || unpaced || isPlace(placeOf(in, rule).Record) || in.recordOf(rule, ".drain").is(draining)
}

// releaseWholeRolls gives the release of one of a roll's taints to its others, which come off in the same write.
// A taint stays if somebody else set it, if another rule gives it too, or if the actor may not remove it.
func releaseWholeRolls(a *authorizer, next state, released []Change) (_ state, more []Change) {
	for _, found := range a.before.rules {
		rule := found.Clause
		if !rule.HasPlaces() || !found.Enforced || !found.Applies() {
			continue
		}
		i := slices.IndexFunc(released, func(c Change) bool { return c.Action == Remove && isOfRoll(rule, found.Verdict, taint.IDOf(c.Taint)) })
		if i < 0 {
			continue
		}
		first := taint.IDOf(released[i].Taint)
		for _, w := range keptTaints(rule, found.Verdict) {
			d, e := a.before.demands[w.Mark], edit{mark: w.Mark, from: next.marks.Get(w.Mark)}
			shared := d.Last(func(c Stake) bool { return c.Gives() && c.Rule != rule }) != nil
			forbidden := e.from.Present && (!next.ledger.Entries[w.Mark].Ours() || len(a.refusers(d.protectors())) > 0)
			// The release of a drain's NoSchedule already stands for the NoExecute to come.
			covered := w.Mark == first || !e.from.Present && policy.DrainTaintOf(w.Mark) == first
			if shared || forbidden || covered {
				continue
			}
			next.marks = next.marks.With(w.Mark, Value{})
			next.ledger.Entries[w.Mark] = releasedEntry(next.ledger.Entries[w.Mark], e, next.ledger.Entries[first].Release)
			if e.from.Present {
				more = append(more, e.attempted(rule.Clause))
			}
		}
	}
	return next, more
}

// isOfRoll reports whether a taint is one that the rule keeps on, or the NoSchedule of its drain.
func isOfRoll(rule *policy.Rule, v policy.Verdict, m mark) bool {
	_, kept := policy.Find(keptTaints(rule, v), m)
	return kept || rule.MayGiveInterim(m)
}

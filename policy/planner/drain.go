package planner

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

// drainStage is drain: for as long as a rule's NoExecute is due, the node has the same key with NoSchedule.
// The scheduler evicts the pods meanwhile.
var drainStage = stage{verdict: frozenUnlessMayDrain, wants: drainWants}

// Draining is the phase in which the node's pods are being evicted.
const Draining Phase = "draining"

func frozenUnlessMayDrain(in *stageInput, rule *policy.Rule, v policy.Verdict) (policy.Verdict, progress) {
	if rule.Drain != nil && v.Applies() && in.world.Workloads != nil {
		if err := in.world.Workloads.MayDrain(); err != nil {
			v.Unknown = fmt.Errorf("drain: %w", err)
		}
	}
	return v, progress{}
}

func drainWants(in *stageInput) (p progress) {
	for _, found := range in.rules {
		rule := found.clause
		if rule.Drain == nil {
			continue
		}
		r := in.recordOf(rule, ".drain")
		if !found.Applies() {
			p.keep(r)
			continue
		}
		underWay := false
		for _, w := range wantsOf(rule, found.Verdict) {
			if !awaitsDrain(in, rule, w.Mark) {
				continue
			}
			interim := policy.Want{Mark: policy.DrainTaintOf(w.Mark), Value: w.Value, Interim: true}
			p.want(interim.Mark, want{verb: keepOn, claim: claim{Want: interim, rule: rule}})
			underWay = underWay || r.is(Draining) || in.touch.drains(w.Mark)
		}
		if underWay {
			r = r.in(Draining, in.world.Now)
			p.await(r, drainWait(rule.Drain, r.Since, in.world.Now), in.world.Now)
		}
	}
	return p
}

// awaitsDrain reports whether the mark is a NoExecute that the rule has yet to give a running node, after this write too.
func awaitsDrain(in *stageInput, rule *policy.Rule, m mark) bool {
	d, e, found := in.demands[m], in.ledger.Entries[m], in.marks.get(m)
	winner := d.winner(e.Value)
	if m.Effect != corev1.TaintEffectNoExecute || in.ledger.New() || winner == nil || winner.state != live || winner.rule != rule {
		return false
	}
	leftAlone := found.present && winner.leavesAlone(e)
	return !winner.sets(found) && !leftAlone && !d.released(e, in.world.Now) && !in.may.set(m, winner)
}

func drainWait(drain *policy.Drain, since, now time.Time) Wait {
	w := Wait{Ends: since.Add(drain.Timeout), text: "is draining the node", event: "DrainStarted"}
	if !now.Before(w.Ends) {
		w.Overdue, w.Forced = !drain.EvictOnTimeout, drain.EvictOnTimeout
	}
	return w
}

// isPartOfDrain reports whether what a rule is due to give is the NoExecute or the NoSchedule of a drain.
func isPartOfDrain(d demand, by policy.Clause) bool {
	c := d.last(func(c claim) bool { return c.gives() && c.rule.Clause == by })
	return c != nil && (c.Interim || c.rule.Drain != nil && c.Mark.Effect == corev1.TaintEffectNoExecute)
}

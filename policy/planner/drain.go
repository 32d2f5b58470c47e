package planner

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

// addFences makes each rule with drain want NoSchedule for as long as its NoExecute is due.
func (ev evaluation) addFences(r request, s state) {
	if s.ledger.New() {
		return
	}
	for _, m := range sortedMarks(ev.demands) {
		d, e := ev.demands[m], s.ledger.Entries[m]
		winner, found := d.winner(e.Value), s.marks.get(m)
		if m.Effect != corev1.TaintEffectNoExecute || winner == nil || winner.standing != live || winner.rule.Drain == nil {
			continue
		}
		leftAlone := found.present && winner.leavesAlone(e)
		if winner.sets(found) || leftAlone || d.released(e, r.world.Now) || r.touch.gives(m) {
			continue
		}
		// Any rule that wants this taint for itself has the last word.
		fence := claim{basis{standing: live}, policy.Want{Mark: policy.FenceOf(m), Value: winner.Value, Fence: true}, winner.rule}
		other := ev.demands[fence.Mark]
		if other.winner("") == nil {
			other.claims = append(other.claims, fence)
			ev.demands[fence.Mark] = other
		}
	}
}

// nextDrain returns the record that the ledger is to hold after the write, and the wait if there is one.
func nextDrain(o outcome, found selected[*policy.Rule]) (record, *Wait) {
	rule, now := found.clause, o.world.Now
	r := recordOf(o.request, rule, topicDrain, o.stored.ledger)
	if !found.Applies() {
		return r, nil
	}
	due, starts := false, false
	for m, e := range o.waiting {
		if e.By == rule.Clause && m.Effect == corev1.TaintEffectNoExecute {
			due, starts = true, starts || o.touch.drains(m)
		}
	}
	if underWay := starts || r.is(Draining); !due || !underWay {
		return r.ended(), nil
	}
	r = r.in(Draining, now)
	w := &Wait{Ends: r.Since.Add(rule.Drain.Timeout)}
	late := !now.Before(w.Ends)
	w.Overdue, w.Forced = late && !rule.Drain.EvictOnTimeout, late && rule.Drain.EvictOnTimeout
	return r, w
}

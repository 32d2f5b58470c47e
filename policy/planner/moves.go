package planner

import (
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// moves is what the planner itself did to the marks.
type moves struct {
	// changedBy names the clause behind each mark that was changed.
	changedBy map[mark]policy.Clause
	// putBack lists the write's edits that a rule undid.
	putBack []Edit
	// waiting holds the taints that wait for backfill, because they are paced or capped.
	waiting map[mark]Edit
}

var gate = policy.Clause{Kind: policy.KindGate, Name: string(policy.KindGate)}

// openGate takes off the pending taint: the node is now getting what it waited for.
// The moves start with the edits that judging undid.
func openGate(s state, undone []violation) (state, moves) {
	var did moves
	for _, v := range undone {
		did.changedBy = put(did.changedBy, v.mark, v.by[0].clause)
	}
	for _, t := range s.marks.taints {
		if m := taint.IDOf(t); t.Key == names.PendingTaint {
			s.marks, did.changedBy = s.marks.with(m, value{}), put(did.changedBy, m, gate)
		}
	}
	return s, did
}

// moveAll takes every mark that the policy, the ledger or the write concerns through transition.
func moveAll(o outcome, firstPass bool) (state, moves) {
	next, did := state{o.next.marks, o.next.ledger.Clone()}, moves{changedBy: maps.Clone(o.changedBy), putBack: o.putBack}
	all := slices.AppendSeq(slices.Collect(maps.Keys(o.after.demands)), maps.Keys(o.free))
	slices.SortFunc(all, taint.Compare)
	for _, m := range slices.Compact(all) {
		if policy.IsLabel(m) && !o.may.labels {
			continue
		}
		from := position{value: next.marks.get(m), entry: next.ledger.Entries[m]}
		to := transition(from, situationOf(o, m, firstPass), o.may)

		if to.putBackBy != (policy.Clause{}) {
			next.marks, did.putBack = next.marks.reverted(m, o.stored.marks), append(did.putBack, o.free[m].planned(to.putBackBy))
		}
		if to.changedBy != (policy.Clause{}) {
			next.marks, did.changedBy = next.marks.with(m, to.value), put(did.changedBy, m, to.changedBy)
		}
		if to.waiting.present {
			due := edit{m, to.value, to.waiting}.planned(to.waitingFor)
			due.Drains = to.draining
			did.waiting = put(did.waiting, m, due)
		}
		if next.ledger.Entries[m] = to.entry; !to.worthRecording() {
			delete(next.ledger.Entries, m)
		}
	}
	return next, did
}

func situationOf(o outcome, m mark, firstPass bool) situation {
	edited, recorded := o.free[m].from.present, o.next.ledger.Entries[m].Value
	waitOver, again := o.after.untilFor(m)
	return situation{
		timerOverruled: timerOverruled(o, m), waitOver: waitOver, again: again,
		mark: m, demand: o.after.demands[m], stored: o.stored.marks.get(m), now: o.world.Now,
		edited: edited, mayPutBack: edited && firstPass,
		givenOnceSomewhere: o.policy.MayGiveOnce(m),
		keptBefore:         o.before.demands[m].keeps(recorded),
		wantedBefore:       o.before.demands[m].wanted(recorded),
		releaseOutlived:    releaseOutlivedItsRule(o, m),
		claimedByOthers:    !policy.IsLabel(m) && taint.Claimant(o.write.New.Annotations, m) != "",
		pool:               o.pool,
		stillInitializing:  o.stillInitializing(),
	}
}

func (o outcome) stillInitializing() bool {
	return o.may.initializing && taint.Starting(o.next.marks.taints)
}

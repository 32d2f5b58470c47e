package planner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// moves is what the planner itself did to the marks.
type moves struct {
	// changedBy names the clause behind each mark that was changed.
	changedBy map[mark]policy.Clause
	// putBack lists the write's edits that a rule undid.
	putBack []Change
	// waiting holds the limited taints that wait for backfill.
	waiting []Need
	// obeyed holds the wishes that were carried out.
	obeyed map[mark]Wish
}

var gate = policy.Clause{Kind: policy.KindGate, Name: string(policy.KindGate)}

// startMoves takes off the pending taint, since the node now gets the taints that it waited for.
// The first moves are the edits that judge undid.
func startMoves(s state, undone []violation) (state, moves) {
	var did moves
	for _, v := range undone {
		did.changedBy = put(did.changedBy, v.mark, v.by[0].Clause)
	}
	for _, t := range s.marks.Taints {
		if t.Key == names.PendingTaint {
			s.marks = s.marks.With(taint.IDOf(t), Value{})
			did.changedBy = put(did.changedBy, taint.IDOf(t), gate)
		}
	}
	return s, did
}

// mover is what stays the same from one pass of moves to the next.
type mover struct {
	policy *policy.Policy
	now    time.Time
	node   *corev1.Node
	pool   poolClaim
	before *version
	how    circumstances
}

// move runs transition on every mark that the policy, the ledger or the write concerns.
// It adds to the moves of earlier passes.
func (mv *mover) move(from *version, did moves, firstPass bool) (state, moves) {
	next := state{from.marks, from.ledger.Clone()}
	maps.Copy(next.ledger.Entries, from.steps.entries)
	next.ledger.Absent, did.waiting = from.steps.KeptOff, nil
	may := mv.how.May
	may.withheld = from.steps.withheld

	all := make([]mark, 0, len(from.Demands)+len(mv.how.edited)+len(from.steps.wishes))
	all = slices.AppendSeq(all, maps.Keys(from.Demands))
	all = slices.AppendSeq(all, maps.Keys(mv.how.edited))
	all = slices.AppendSeq(all, maps.Keys(from.steps.wishes))
	slices.SortFunc(all, taint.Compare)
	for _, m := range slices.Compact(all) {
		if policy.IsLabel(m) && !may.labels {
			continue
		}
		s := mv.situationOf(from, m, firstPass)
		to := transition(position{value: next.marks.Get(m), entry: next.ledger.Entries[m]}, s, may)

		if to.putBackBy != (policy.Clause{}) {
			next.marks = next.marks.reverted(m, mv.before.marks)
			did.putBack = append(did.putBack, mv.how.edited[m].planned(to.putBackBy))
		}
		if to.changedBy != (policy.Clause{}) {
			next.marks = next.marks.With(m, to.value)
			did.changedBy = put(did.changedBy, m, to.changedBy)
		}
		did.waiting = append(did.waiting, to.waiting...)
		if to.obeyed {
			did.obeyed = put(did.obeyed, m, s.wish)
		}
		if to.entry.WorthKeeping(to.value.Present) {
			next.ledger.Entries[m] = to.entry
		} else {
			delete(next.ledger.Entries, m)
		}
	}
	return next, did
}

func (mv *mover) situationOf(from *version, m mark, firstPass bool) situation {
	edited, recorded, before := mv.how.edited[m].from.Present, from.ledger.Entries[m].Value, mv.before.Demands[m]
	return situation{
		mark: m, demand: from.Demands[m], wish: from.steps.wishes[m],
		stored: mv.before.marks.Get(m), now: mv.now, pool: mv.pool,
		edited: edited, mayPutBack: edited && firstPass,
		givenOnceSomewhere: mv.policy.MayGiveOnce(m),
		givenBefore:        mv.before.ledger.Entries[m].WasGivenOnce(),
		keptBefore:         before.keeps(recorded),
		wantedBefore:       before.Wanted(recorded),
		releaseOutlived:    releaseOutlivedItsRule(mv.policy, before, from, m),
		claimedByOthers:    !policy.IsLabel(m) && taint.Claimant(mv.node.Annotations, m) != "",
		stillInitializing:  mv.how.May.staysInitializing(from.marks),
	}
}

// changes lists what the moves did to the marks that a write brought.
func (did moves) changes(stored state, brought, next Marks) (all []Change) {
	for _, m := range sortedMarks(did.changedBy) {
		e := edit{m, brought.Get(m), next.Get(m)}
		if e.from == e.to {
			continue
		}
		c := e.planned(did.changedBy[m])
		switch {
		case e.to.Present && e.to == stored.marks.Get(m):
			c.Action = Restore
		case e.to.Present || c.IsLabel():
		case stored.ledger.Entries[m].Origin == ledger.Adopted:
			c.Reason = cmp.Or(did.obeyed[m].Reason, Adopted)
		default:
			c.Reason = did.obeyed[m].Reason
		}
		all = append(all, c)
	}
	return all
}

// told returns the notes and the warnings of the wishes that were carried out.
func (did moves) told() (notes []Note, warnings []string) {
	for _, m := range sortedMarks(did.obeyed) {
		notes = appendNew(notes, did.obeyed[m].Notes...)
		if warning := did.obeyed[m].Warning; warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return notes, warnings
}

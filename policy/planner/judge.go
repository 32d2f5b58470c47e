package planner

import (
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// violation is an edit that some rules or guards do not allow the actor to make.
type violation struct {
	edit
	by []protector
}

// judgement is what became of the actor's own edits.
type judgement struct {
	// violations holds forbidden edits, for which the write is to be denied.
	violations []violation
	// timedRefused is whether the write is to be denied for the end that it asks for.
	timedRefused bool
	// undone holds forbidden edits that are put right instead, since a denial
	// would stop an initializing node from joining.
	undone []violation
	// released holds allowed edits of protected taints.
	released []Change
	// permitted holds allowed additions that a guard restricts.
	permitted []Change
	// lifted holds the protected taints that an allowed actor relabelled away.
	lifted []mark
	// free holds the edits that needed nobody's permission.
	// The rules that apply after the whole write decide whether such an edit is put back.
	free map[mark]edit
}

func (j judgement) refused() bool { return len(j.violations) > 0 || j.timedRefused }

// judge returns the node with the edits that stand, and a ledger that records them.
func judge(a *authorizer) (state, judgement) {
	stored, brought := a.before.state, marksOf(a.write.New)
	next := state{withoutRepeats(brought, stored, a.requested), stored.ledger}
	var j judgement
	// A create has no edits, and nor has a touch that is only planned.
	if a.write.Old == nil || a.write.Old == a.write.New {
		return next, j
	}
	exception := ledger.Exception{By: a.write.Actor.Username, At: a.world.Now.UTC().Truncate(time.Millisecond)}
	edits, timed := editsBetween(stored.marks.Taints, next.marks.Taints), timedIn(a.write)
	next.ledger = stored.ledger.Clone()
	for _, e := range edits {
		restrictions := a.restrictions(e)
		switch refusers := a.refusers(restrictions); {
		case len(refusers) > 0 && stored.ledger.Initializing:
			next.marks = next.marks.reverted(e.mark, stored.marks)
			j.undone = append(j.undone, violation{e, refusers})
		case len(refusers) > 0:
			j.violations = append(j.violations, violation{e, refusers})
		case a.isRelease(e, restrictions):
			next.ledger.Entries[e.mark] = releasedEntry(next.ledger.Entries[e.mark], e, exception)
			j.released = append(j.released, e.attempted(a.before.Demands[e.mark].protectors()[0].Clause))
		default:
			j.free = accept(next.ledger, e, j.free)
			if len(restrictions) > 0 {
				j.permitted = append(j.permitted, e.attempted(restrictions[0].Clause))
			}
		}
	}
	j.timedRefused = refuseTimed(a, timed) != nil
	if j.refused() {
		return state{brought, stored.ledger}, judgement{violations: j.violations, timedRefused: j.timedRefused}
	}
	if timed != nil {
		j = recordTimed(a, timed, exception, next.ledger, j)
	}
	next, alongside := releaseTogether(a, next, j.released)
	j.released = append(j.released, alongside...)
	j.free = acceptLabels(stored.marks, next, j.free)
	j.lifted = carryMatched(a, next)
	return next, j
}

// withoutRepeats drops the second copy of a taint of ours that the write lists twice.
// kubeadm does that when it finds its own taint with another value, and the API server would refuse the node.
func withoutRepeats(brought Marks, stored state, requested func() *version) Marks {
	for i := len(brought.Taints) - 1; i > 0; i-- {
		m := taint.IDOf(brought.Taints[i])
		if taint.Index(brought.Taints[:i], m) < 0 || policy.IsLabel(m) {
			continue
		}
		if !stored.ledger.Entries[m].Ours() && len(requested().Demands[m].Stakes) == 0 {
			continue
		}
		repeat := Valued(brought.Taints[i].Value)
		brought.Taints = slices.Delete(slices.Clone(brought.Taints), i, i+1)
		if repeat == stored.marks.Get(m) {
			brought = brought.With(m, repeat)
		}
	}
	return brought
}

// releasedEntry records an allowed removal or change, so that it is not undone.
func releasedEntry(entry ledger.Entry, e edit, exception ledger.Exception) ledger.Entry {
	entry.State = ledger.Revalued
	if !e.to.Present {
		entry = entry.AfterRemoval()
		entry.State = ledger.Released
	}
	entry.Value, entry.Evicted = e.to.Text, false
	entry.Release, entry.Timer = exception, ledger.Exception{}
	return entry
}

// accept brings the ledger in line with an edit that needed nobody's permission.
// It adds the edit to free if a rule may yet put the mark back, and returns free.
func accept(l ledger.Ledger, e edit, free map[mark]edit) map[mark]edit {
	entry, recorded := l.Entries[e.mark]
	if !e.to.Present {
		entry = entry.AfterRemoval()
	}
	switch {
	case !entry.HasRelease():
		free = put(free, e.mark, e)
	case e.to.Present: // The released taint has been put back.
		entry = entry.WithoutRelease()
		entry.Value = e.to.Text
	default:
		entry.State = ledger.Released
	}
	if recorded {
		l.Entries[e.mark] = entry
	}
	return free
}

// acceptLabels is accept for the edits of labels that the ledger has.
func acceptLabels(stored Marks, next state, free map[mark]edit) map[mark]edit {
	for m, entry := range next.ledger.Entries {
		if !policy.IsLabel(m) || next.marks.Get(m) == stored.Get(m) {
			continue
		}
		to := next.marks.Get(m)
		if to.Present && entry.Origin != ledger.Added {
			// Somebody else had set the label before a rule overrode it. Selection must see the new value.
			next.ledger.Entries[m] = ledger.Entry{Value: to.Text}
		}
		free = accept(next.ledger, edit{m, Valued(entry.Value), to}, free)
	}
	return free
}

// releaseTogether extends the release of one taint to the other taints of a rule that has places, since a node
// leaves its place as a whole. A taint stays if it is not ours, another rule gives it, or the actor may not remove it.
func releaseTogether(a *authorizer, next state, released []Change) (_ state, more []Change) {
	for _, found := range a.before.Rules {
		rule := found.Clause
		if rule.Places == nil || !found.Enforced || !found.Applies() {
			continue
		}
		i := slices.IndexFunc(released, func(c Change) bool {
			return c.Action == Remove && rule.Manages(found.Verdict, taint.IDOf(c.Taint))
		})
		if i < 0 {
			continue
		}
		first, entries := taint.IDOf(released[i].Taint), next.ledger.Entries
		for _, w := range rule.KeptOn(found.Verdict) {
			d, e := a.before.Demands[w.Mark], edit{mark: w.Mark, from: next.marks.Get(w.Mark)}
			shared := d.Last(func(s Stake) bool { return s.Gives() && s.Rule != rule }) != nil
			forbidden := e.from.Present && (!entries[w.Mark].Ours() || len(a.refusers(d.protectors())) > 0)
			// The release of a drain's NoSchedule already stands for the NoExecute to come.
			covered := w.Mark == first || !e.from.Present && policy.DrainTaintOf(w.Mark) == first
			if shared || forbidden || covered {
				continue
			}
			next.marks = next.marks.With(w.Mark, Value{})
			entries[w.Mark] = releasedEntry(entries[w.Mark], e, entries[first].Release)
			if e.from.Present {
				more = append(more, e.attempted(rule.Clause))
			}
		}
	}
	return next, more
}

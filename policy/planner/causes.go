package planner

import (
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// withCauses notes in the ledger which write made each taint ours, and which relabel left each protected taint behind.
// It also returns the taints that are newly left behind.
func withCauses(r request, before, after *version) (_ ledger.Ledger, left []Change) {
	l := after.ledger // The last pass has cloned the entries, so they may be changed.
	for m, e := range l.Entries {
		if policy.IsLabel(m) || after.Demands[m].ProtectedByNewerPolicy {
			continue
		}
		was, is := before.ledger.Entries[m], after.marks.Get(m)
		e.Given, e.Relabel = ledger.Cause{}, ledger.Cause{}
		switch {
		case !is.Present || !e.Ours():
		case was.Ours() && before.marks.Get(m) == is:
			e.Given = was.Given
		default:
			wasDue := before.Demands[m].Wanted(was.Value) == is && marksOf(r.write.New).Get(m) != is
			e.Given = causeOf(r, !wasDue)
			e.Given.Policy, e.Given.Birth = r.policy.HashOf(e.Rule), r.write.Old == nil
		}
		if clause, stays := leftBehind(after.Demands[m]); stays && is.Present {
			e.Relabel = was.Relabel
			if e.Relabel.At == 0 {
				_, byThisWrite := newlyRelabelled(before.Demands[m], after.Demands[m])
				e.Relabel = causeOf(r, byThisWrite)
				left = append(left, Change{Action: Keep, Taint: m.With(is.Text), By: clause})
			}
		}
		l.Entries[m] = e
	}
	slices.SortFunc(left, func(a, b Change) int { return taint.Compare(taint.IDOf(a.Taint), taint.IDOf(b.Taint)) })
	return l, left
}

func causeOf(r request, byActor bool) ledger.Cause {
	c := ledger.Cause{At: r.world.Now.Unix()}
	if byActor && r.touch == nil {
		c.By = plaintext.Clip(r.write.Actor.Username, 300)
	}
	return c
}

// leftBehind returns a rule or guard that no longer matches, if the taint stays protected all the same.
func leftBehind(d Demand) (policy.Clause, bool) { return newlyRelabelled(Demand{}, d) }

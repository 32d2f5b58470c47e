package planner

import (
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// This file tells of each loss and each return of a protected taint, for the journal.

// The reasons why the journal keeps a change that is no release.
const (
	// Protected means that a protected taint has come, gone, changed its value or stopped being protected.
	Protected Reason = "protected"
	// Undeclared means that authoritative has removed a taint, and KeptOff that absent has.
	Undeclared Reason = "undeclared"
	KeptOff    Reason = "absent"
	// Adopted means that a taint which somebody else had set has gone with the rule that adopted it.
	Adopted Reason = "adopted"
)

// lossesIn returns what writes that no webhook saw have done to protected taints.
func lossesIn(stored state) (all []Change) {
	for _, m := range sortedMarks(stored.ledger.Lost) {
		e := stored.ledger.Lost[m]
		all = append(all, edit{m, Valued(e.Value), stored.marks.Get(m)}.attempted(ruleNamed(e.Rule)))
	}
	return all
}

// tellOfProtection marks for the journal each change of a protected taint.
// It adds a change if the actor made it, or if only the protection ends. The taints that a new node gets are left out.
func (m *Mutation) tellOfProtection(o *outcome) {
	told := slices.Concat(m.Released, m.Allowed)
	for _, ending := range m.Ended {
		told = append(told, ending.Changes...)
	}
	for _, c := range lossesIn(o.before.state) {
		m.Notes = append(m.Notes, Note{Message: c.Text() + " was found removed or changed"})
	}
	entries := o.after.ledger.Entries
	all := slices.Concat(sortedMarks(o.before.ledger.Entries), sortedMarks(entries))
	slices.SortFunc(all, taint.Compare)
	for _, id := range slices.Compact(all) {
		was, is, e := o.before.ledger.Entries[id], entries[id], edit{id, o.before.marks.Get(id), o.after.marks.Get(id)}
		about := func(c Change) bool { return taint.IDOf(c.Taint) == id }
		c := e.planned(ruleNamed(was.Rule))
		switch {
		case slices.ContainsFunc(told, about):
			continue
		case e.from != e.to && was.Protected:
		case e.from != e.to && is.Protected && !o.may.isNew:
			c.By = ruleNamed(is.Rule)
		case was.Protected && !is.Protected:
			c = Change{Action: Keep, Taint: c.Taint, By: c.By}
			m.Notes = append(m.Notes, Note{Message: c.Text() + " is no longer protected"})
		default:
			continue
		}
		i := slices.IndexFunc(m.Changes, about)
		if i < 0 {
			i, m.Changes = len(m.Changes), append(m.Changes, c)
		}
		if m.Changes[i].Reason == "" {
			m.Changes[i].Reason = Protected
		}
	}
}

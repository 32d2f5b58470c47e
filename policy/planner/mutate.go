package planner

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Mutation is what the mutating webhook makes of a write.
type Mutation struct {
	// Node is the node to store. It shares memory with the write's nodes.
	Node *corev1.Node
	// NeedsSeal is whether Node holds a new ledger.
	NeedsSeal bool
	// Touched is whether the write was a touch that this policy answered.
	Touched bool
	// Refused is whether the write is left as it is, for the validating webhook to deny.
	Refused bool

	// Changes is what was done to the node that the write brought, and what else has become of a protected taint.
	Changes []Change
	// Released is what an allowed actor did to protected taints.
	Released []Change
	// Allowed is what an allowed actor added under a guard that restricts that, or with a timer.
	Allowed []Change
	// Terms says how long a release or a timer that the write makes lasts, and why.
	Terms string
	// Relabelled holds the protected taints that a relabel has left behind.
	// With RelabelledUnseen, the relabel was an earlier write that no webhook saw.
	Relabelled       []Change
	RelabelledUnseen bool
	// Ended holds the releases and timers that end.
	Ended []Ending
	// Findings is what Warn rules would have done or, if WouldDeny is set, denied.
	Findings  []Change
	WouldDeny bool
	// Notes tell of waits that begin or end.
	Notes []Note
	// Warnings are for the actor.
	Warnings []string
	// Problems are for the admin: frozen rules, and a ledger that cannot be used.
	Problems []Status
}

// Mutate plans a write. It never refuses one: a forbidden edit is left as it is, for Validate to deny.
func Mutate(p *policy.Policy, world World, w Write) Mutation {
	if !w.mutable() {
		return Mutation{Node: w.New}
	}
	if w.Old == nil {
		switch l := broughtLedger(w); {
		case !l.Provisional:
		case p.ID == "": // The birth policy knows the rules, and this replica does not.
			kept := withStoredLedger(Write{Old: w.New, New: w.New})
			return Mutation{Node: nodeWith(w.New, marksOf(w.New), kept)}
		default:
			w.New = beforeBirthPolicy(w.New, l)
		}
	}
	r, brought := newRequest(p, world, w, touchIn(p, w)), marksOf(w.New)
	if r.touch == nil && w.touches() && timedIn(w) == nil && brought.Same(marksOf(w.Old)) {
		// Backfill planned from another policy. It sees that nothing was done, and tries again.
		return Mutation{Node: nodeWith(w.New, brought, withStoredLedger(w))}
	}
	o := run(r)
	before, after := o.before, o.after
	m := Mutation{
		Node:      nodeWith(w.New, after.marks, o.annotations),
		NeedsSeal: o.ledgerChanged && ledger.Present(o.annotations), Touched: r.touch != nil,
		Changes:  o.moved.changes(before.state, brought, after.marks),
		Released: o.judged.released, Allowed: o.judged.permitted,
		Warnings: undoneWarnings(o.judged, o.moved.putBack), Problems: problemsOf(after), Refused: o.judged.refused(),
	}
	notes, warnings := o.moved.told()
	// An allowed actor can also take a protected taint off by a relabel, which counts as a release.
	for _, lifted := range o.judged.lifted {
		e := edit{lifted, before.marks.Get(lifted), after.marks.Get(lifted)}
		if e.from.Present && e.to != brought.Get(lifted) {
			m.Released = append(m.Released, e.attempted(o.moved.changedBy[lifted]))
		}
	}
	var exceptions []newException
	if len(o.judged.released)+len(o.judged.permitted) > 0 {
		exceptions = newExceptions(before.ledger, after)
		m.Terms = termsOf(exceptions, timedIn(w))
	}
	if o.ledgerChanged {
		m.Relabelled = o.left
		m.RelabelledUnseen = len(o.left) > 0 && after.ledger.Entries[taint.IDOf(o.left[0].Taint)].Relabel.By == ""
		m.Ended = endings(before.state, after.state)
		m.Notes = append(after.steps.beginnings(before.ledger.Rules), notes...)
		m.tellOfProtection(o)
	}
	if r.touch == nil && !o.judged.refused() {
		m.Warnings = slices.Concat(m.Warnings, warnings,
			releaseWarnings(exceptions, timedIn(w)), relabelWarnings(before.Demands, after))
		if o.may.Record {
			for _, c := range newlyUndeclared(before.marks, after, w.New, world.Pools) {
				m.Warnings = append(m.Warnings,
					c.Text()+" is not declared by any rule, so authoritative will remove it")
			}
		}
	}
	warned := simulateWarnRules(r, o)
	m.Findings, m.WouldDeny = warned.changes, warned.denied
	m.Warnings = append(m.Warnings, warned.warnings...)
	return m
}

// undoneWarnings tells the actor which of their edits did not stand.
func undoneWarnings(judged judgement, putBack []Change) (all []string) {
	for _, v := range judged.undone {
		all = append(all, fmt.Sprintf("%s is protected by %s, so this change was undone", v.edit, v.by[0]))
	}
	for _, c := range putBack {
		all = append(all,
			fmt.Sprintf("%s was put back: %s keeps it on this node", judged.free[taint.IDOf(c.Taint)], c.By))
	}
	return all
}

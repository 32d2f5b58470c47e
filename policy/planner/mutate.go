package planner

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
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

	// Changes is what was done to the node that the write brought.
	Changes []Change
	// Released is what an allowed actor did to protected taints.
	Released []Change
	// Allowed is what an allowed actor added under a guard that restricts that, or with a timer.
	Allowed []Change
	// Terms says how long a release or a timer that the write makes lasts, and why.
	Terms string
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
	Problems []Problem
}

// Problem is something that kept the planner from doing all of its work on a node.
type Problem struct {
	// Rule names the rule that is frozen. It is empty for a problem with the ledger.
	Rule    string `json:"rule,omitempty"`
	Message string `json:"message"`
}

// Mutate plans a write. It never refuses one: a forbidden edit is left as it is, for Validate to deny.
func Mutate(p *policy.Policy, world World, w Write) Mutation {
	if !w.mutable() {
		return Mutation{Node: w.New}
	}
	r := newRequest(p, world, w)
	r.touch = touchIn(p, w)
	if r.touch == nil && r.timed == nil && w.touches() && marksOf(w.New).same(marksOf(w.Old)) {
		// Backfill planned from another policy. It sees that nothing was done, and tries again.
		node := *w.New
		node.Annotations = withStoredLedger(w)
		return Mutation{Node: &node}
	}
	o := run(r)
	warned := simulateWarnRules(o)
	return Mutation{
		Node: o.node(), NeedsSeal: o.ledgerChanged && ledger.Present(o.annotations), Touched: r.touch != nil,
		Changes: Changes(o.edits()), Released: o.releases(), Allowed: o.permitted, Findings: warned.changes, WouldDeny: warned.denied,
		Warnings: append(o.warnings(), warned.warnings...), Problems: o.problems(), Notes: o.notes(),
		Terms: o.terms(), Ended: o.endings(),
	}
}

// releases lists the protected taints that the actor took off, directly or by a relabel.
func (o outcome) releases() []Change {
	all := o.released
	for _, m := range o.lifted {
		e := edit{m, o.stored.marks.get(m), o.next.marks.get(m)}
		if e.from.present && e.to != marksOf(o.write.New).get(m) {
			all = append(all, e.attempted(o.changedBy[m]))
		}
	}
	return all
}

func (o outcome) problems() (all []Problem) {
	if problem := o.next.ledger.Problem; problem != nil {
		all = append(all, Problem{Message: problem.Error()})
	}
	for _, f := range o.freezes() {
		all = append(all, Problem{Rule: f.clause.Name, Message: f.cause})
	}
	return all
}

func (o outcome) freezes() (all []freeze) {
	for clause, v := range o.after.verdicts() {
		if v.Unknown != nil {
			all = append(all, freeze{clause, v.Unknown.Error()})
		}
	}
	for _, u := range o.after.untils {
		if u.err != nil && u.isOn(o.next.marks) {
			all = append(all, freeze{u.rule.Clause, "until.when: " + u.err.Error()})
		}
	}
	return all
}

// warnings tells the actor of consequences that the reply does not show.
func (o outcome) warnings() (all []string) {
	for _, v := range o.undone {
		all = append(all, fmt.Sprintf("%s is protected by %s, so this change was undone", v.edit, v.by[0]))
	}
	for _, e := range o.putBack {
		all = append(all, fmt.Sprintf("%s was put back: %s keeps it on this node", o.free[taint.IDOf(e.Taint)], e.By))
	}
	if o.touch != nil || o.refused() {
		return all
	}
	all = append(all, o.releaseWarnings()...)
	for _, t := range o.next.marks.taints {
		m := taint.IDOf(t)
		if clause, found := newlyRelabelled(o.before.demands[m], o.after.demands[m]); found {
			all = append(all, fmt.Sprintf("%s stays and is still protected, although %s no longer matches", taint.Text(t), clause))
		}
	}
	for _, e := range newlyUndeclared(o) {
		all = append(all, taint.Text(e.Taint)+" is not declared by any rule, so authoritative will remove it")
	}
	return all
}

// newlyRelabelled returns a rule or guard that this write has made stop matching, if the taint stays protected.
func newlyRelabelled(before, after demand) (policy.Clause, bool) {
	var already []policy.Clause
	for h, b := range before.each {
		if b.standing == relabelled {
			already = append(already, h.Clause)
		}
	}
	for h, b := range after.each {
		if b.standing == relabelled && !slices.Contains(already, h.Clause) {
			return h.Clause, after.protected()
		}
	}
	return policy.Clause{}, false
}

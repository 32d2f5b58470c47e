package policy

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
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
	// Findings is what Warn rules would have done or denied.
	Findings []Change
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

// Mutate plans a write. It never refuses one: a forbidden edit is left as it is,
// for [Policy.Validate] to deny.
func (p *Policy) Mutate(world World, w Write) Mutation {
	if !w.mutable() {
		return Mutation{Node: w.New}
	}
	j := job{policy: p, world: world, write: w, touch: p.touchIn(w)}
	if j.touch == nil && w.touches() && marksOf(w.New).same(marksOf(w.Old)) {
		// Backfill planned from another policy. It sees that nothing was done, and tries again.
		s := j.start()
		s.keepLedger()
		return Mutation{Node: s.node()}
	}
	s := j.run()
	m := Mutation{
		Node: s.node(), NeedsSeal: s.ledgerChanged && hasLedger(s.annotations), Touched: j.touch != nil,
		Changes: s.changes(), Released: s.releases(), Problems: s.problems(),
	}
	m.Findings = s.rehearse()
	m.Warnings = s.warnings
	return m
}

// releases lists the protected taints that the actor took off, directly or by a relabel.
func (s *planner) releases() []Change {
	released := s.released
	for _, m := range s.lifted {
		if from, was := s.stored.get(m); was && !s.marks.agreeOn(m, marksOf(s.write.New)) {
			to, is := s.marks.get(m)
			released = append(released, edit{mark: m, from: from, to: to, was: true, is: is}.change(s.blame[m]))
		}
	}
	return released
}

func (s *planner) problems() []Problem {
	var all []Problem
	if s.ledger.problem != nil {
		all = append(all, Problem{Message: s.ledger.problem.Error()})
	}
	for _, found := range s.after.matches {
		if found.unknown != nil {
			all = append(all, Problem{Rule: found.rule.name, Message: found.unknown.Error()})
		}
	}
	return all
}

// rehearse plans the job again with Warn rules enforced, and returns what they
// would have done that was not done anyway.
func (s *planner) rehearse() []Change {
	if !s.sawWarn || len(s.violations) > 0 {
		return nil
	}
	j := s.job
	j.rehearsal = true
	rehearsal := j.run()

	var findings []Change
	for _, v := range rehearsal.violations {
		if i := slices.IndexFunc(v.by, func(r *rule) bool { return r.warn }); i >= 0 {
			findings = append(findings, v.change(v.by[i].name))
			s.warnf("Warn mode: %s would deny this change to %s", v.by[i], v.text())
		}
	}
	done := s.changes()
	for _, c := range slices.Concat(rehearsal.changes(), rehearsal.evictions(), rehearsal.newlyUndeclared()) {
		if r := s.policy.byName[c.Rule]; r != nil && r.warn && !slices.ContainsFunc(done, func(d Change) bool { return d.String() == c.String() }) {
			findings = append(findings, c)
			s.warnf("Warn mode: %s would %s", r, c)
		}
	}
	return findings
}

// warnOfWhatIsLeft tells the actor of consequences that the reply does not show.
func (s *planner) warnOfWhatIsLeft() {
	if s.touch != nil {
		return
	}
	for _, t := range s.marks.taints {
		m := mark{Key: t.Key, Effect: t.Effect}
		for _, c := range s.after.claims[m] {
			wasLeft := slices.ContainsFunc(s.before.claims[m], func(b claim) bool { return b.rule == c.rule && b.standing == left })
			if c.standing == left && !wasLeft && len(s.after.claims[m].protectors()) > 0 {
				s.warnf("%s stays and is still protected, although %s no longer matches", markText(m, t.Value), c.rule)
				break
			}
		}
	}
	for _, c := range s.newlyUndeclared() {
		s.warnf("%s is not declared by any rule, so authoritative will remove it", c.Taint)
	}
}

func (s *planner) warnf(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

package planner

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/policy/internal/language"
)

// Weakening is one way in which a new policy protects a node less than an old one did.
type Weakening struct {
	// By is the rule or guard of the old policy.
	By language.Clause
	// Change says what is lost, as in "stops protecting a=b:NoSchedule".
	Change string
}

// Weakened compares the node as backfill would leave it under the old policy with the node
// as it would then leave it under the new. Names play no part, so a rename weakens nothing.
func Weakened(old, edited *language.Policy, world World, node *corev1.Node) (all []Weakening) {
	was := settled(old, world, node)
	restricted := slices.DeleteFunc(sortedMarks(was.after.demands), func(m mark) bool { return !was.protects(m) })
	if len(restricted)+len(was.after.guards) == 0 {
		return nil
	}
	is := settled(edited, world, was.node())
	for _, m := range restricted {
		all = append(all, weakenedTaint(was, is, m)...)
	}
	for _, found := range was.after.guards {
		if found.Applies() && !found.clause.Warn {
			all = append(all, weakenedGuard(old, found.clause, is)...)
		}
	}
	slices.SortFunc(all, func(a, b Weakening) int {
		return cmp.Or(cmp.Compare(a.By.Name, b.By.Name), cmp.Compare(a.Change, b.Change))
	})
	return slices.Compact(all)
}

func settled(p *language.Policy, world World, node *corev1.Node) outcome {
	r := newRequest(p, world, Write{Old: node, New: node})
	r.touch, r.unchanged = &touch{unpaced: true}, true
	return run(r)
}

// protects reports whether the taint is protected where it is on the node, or would be if it were put back.
func (o outcome) protects(m mark) bool {
	concerned := o.next.marks.get(m).present || o.next.ledger.Entries[m].HasRelease()
	return concerned && o.after.demands[m].protected()
}

// protectedText returns the taint that is protected, which for one that is released is as its rule has it.
func (o outcome) protectedText(m mark) string {
	v := o.next.marks.get(m)
	if winner := o.after.demands[m].winner(v.text); winner != nil && !v.present {
		v.text = winner.Value
	}
	return markText(m, v.text)
}

func weakenedTaint(was, is outcome, m mark) (all []Weakening) {
	var allows []language.Actors
	for _, p := range is.after.demands[m].protectors() {
		allows = append(allows, p.allow)
	}
	for _, p := range was.after.demands[m].protectors() {
		text, more := was.protectedText(m), newlyAllowed(was.policy, p.allow, is.policy, allows)
		switch {
		case p.unknown:
		case !is.protects(m):
			all = append(all, Weakening{p.clause, "stops protecting " + text})
		case is.protectedText(m) != text:
			all = append(all, Weakening{p.clause, "protects " + is.protectedText(m) + " in place of " + text})
		case more != "":
			all = append(all, Weakening{p.clause, more})
		}
	}
	return all
}

// weakenedGuard goes by the guard's patterns, since it also protects taints that the node may get later.
func weakenedGuard(old *language.Policy, guard *language.Guard, is outcome) (all []Weakening) {
	for edit, restricts := range map[string]func(*language.Guard) bool{
		"addition": func(g *language.Guard) bool { return g.RestrictsAdd },
		"removal":  func(g *language.Guard) bool { return g.RestrictsRemove },
	} {
		for _, pattern := range guard.Patterns {
			var allows []language.Actors
			for _, found := range is.after.guards {
				if g := found.clause; found.Applies() && !g.Warn && restricts(g) && g.CoversAll(pattern) {
					allows = append(allows, g.Allow)
				}
			}
			switch more := newlyAllowed(old, guard.Allow, is.policy, allows); {
			case !restricts(guard):
			case len(allows) == 0:
				all = append(all, Weakening{guard.Clause, fmt.Sprintf("stops guarding the %s of %s", edit, pattern)})
			case more != "":
				all = append(all, Weakening{guard.Clause, more})
			}
		}
	}
	return all
}

// newlyAllowed describes the actors whom one protector used to refuse, and whom all the new ones may allow.
func newlyAllowed(old *language.Policy, allowed language.Actors, edited *language.Policy, allows []language.Actors) string {
	var more []string
	for _, allow := range allows {
		beyond := allow.And(edited.Allow).Beyond(allowed.And(old.Allow))
		if len(beyond) == 0 {
			return ""
		}
		more = append(more, beyond...)
	}
	if len(more) == 0 {
		return ""
	}
	return "also allows " + plaintext.Some(slices.Compact(slices.Sorted(slices.Values(more))), 5)
}

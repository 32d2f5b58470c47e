package planner

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Weakening is one way in which a new policy protects a node less than an old one did.
type Weakening struct {
	// By is the rule or guard of the old policy.
	By policy.Clause
	// Change says what is lost, as in "stops protecting a=b:NoSchedule".
	Change string
	// Lost is whether a protection ends or passes to another value. Such a weakening is shown for the nodes that lose
	// the protection. Any other only loosens the terms, and is shown for every node that the rule selects.
	Lost bool
}

// Protection is what is protected on a node, and by whom.
type Protection struct {
	taints []protectedTaint
	guards []*policy.Guard
}

type protectedTaint struct {
	taint corev1.Taint
	by    []protector
}

// Protection returns what is protected after the touch. It includes taints that are released or wait for a permit, so
// it does not depend on how far backfill has come. It leaves out the NoSchedule of a drain.
func (p Plan) Protection() (found Protection) {
	v := p.outcome.after
	add := func(t corev1.Taint, d Demand) {
		winner, by := d.Winner(t.Value), d.protectors()
		interim := winner != nil && winner.Interim
		if len(by) > 0 && !interim && found.of(taint.IDOf(t)) == nil {
			found.taints = append(found.taints, protectedTaint{t, by})
		}
	}
	for _, n := range slices.Backward(p.Needs) { // The later rule wins.
		d := v.Demands[taint.IDOf(n.Taint)]
		if n.Kind == Place {
			rule := p.request.policy.Rules.Named(n.By.Name)
			d = d.With(Stake{Want: policy.Want{Mark: taint.IDOf(n.Taint)}, Rule: rule})
		}
		add(n.Taint, d)
	}
	for m, d := range v.Demands {
		if v.marks.Get(m).Present || v.ledger.Entries[m].HasRelease() {
			add(m.With(v.valueOrWanted(m)), d)
		}
	}
	for _, guard := range v.guards {
		if guard.Applies() && guard.Enforced {
			found.guards = append(found.guards, guard.Clause)
		}
	}
	return found
}

func (p Protection) of(m mark) *protectedTaint {
	if i := slices.IndexFunc(p.taints, func(t protectedTaint) bool { return taint.IDOf(t.taint) == m }); i >= 0 {
		return &p.taints[i]
	}
	return nil
}

// Covers reports whether a taint is protected.
func (p Protection) Covers(t corev1.Taint) bool { return p.of(taint.IDOf(t)) != nil }

// Weakened compares a node's protection under two policies. Names play no part, so a rename weakens nothing.
func Weakened(old *policy.Policy, was Protection, edited *policy.Policy, is Protection) (all []Weakening) {
	for _, t := range was.taints {
		all = append(all, weakenedTaint(old, t, edited, is.of(taint.IDOf(t.taint)))...)
	}
	for _, guard := range was.guards {
		all = append(all, weakenedGuard(old, guard, edited, is.guards)...)
	}
	return inOrder(all)
}

func inOrder(all []Weakening) []Weakening {
	slices.SortFunc(all, func(a, b Weakening) int {
		return cmp.Or(cmp.Compare(a.By.Name, b.By.Name), cmp.Compare(a.Change, b.Change))
	})
	return slices.Compact(all)
}

func allowsOf(protectors []protector) (all []policy.Actors) {
	for _, p := range protectors {
		all = append(all, *p.allow)
	}
	return all
}

// valueOrWanted returns a mark's value.
// For a mark that is off the node, it returns the value that the winning rule wants.
func (v *version) valueOrWanted(m mark) string {
	found := v.marks.Get(m)
	if winner := v.Demands[m].Winner(found.Text); winner != nil && !found.Present {
		return winner.Value
	}
	return found.Text
}

// weakenedTaint compares one taint's protection. is is nil if the taint is no longer protected.
func weakenedTaint(
	old *policy.Policy, was protectedTaint, edited *policy.Policy, is *protectedTaint,
) (all []Weakening) {
	for _, p := range was.by {
		switch {
		case p.unknown && old.Knows(p.Clause.Name):
		case is == nil:
			all = append(all, Weakening{By: p.Clause, Change: "stops protecting " + taint.Text(was.taint), Lost: true})
		case p.unknown: // Without the policy, the ledger says only that the taint was protected.
		case is.taint.Value != was.taint.Value:
			all = append(all, Weakening{
				By: p.Clause, Change: "protects " + taint.Text(is.taint) + " in place of " + taint.Text(was.taint),
				Lost: true,
			})
		default:
			if more := newlyAllowed(old, *p.allow, edited, allowsOf(is.by)); more != "" {
				all = append(all, Weakening{By: p.Clause, Change: more})
			}
		}
	}
	return all
}

// weakenedGuard goes by the guard's patterns, since it also protects taints that the node may get later.
func weakenedGuard(
	old *policy.Policy, guard *policy.Guard, edited *policy.Policy, successors []*policy.Guard,
) (all []Weakening) {
	for edit, restricts := range map[string]func(*policy.Guard) bool{
		"addition": func(g *policy.Guard) bool { return g.RestrictsAdd },
		"removal":  func(g *policy.Guard) bool { return g.RestrictsRemove },
	} {
		for _, pattern := range guard.Patterns {
			var allows []policy.Actors
			for _, g := range successors {
				if restricts(g) && g.CoversAll(pattern) {
					allows = append(allows, g.Allow)
				}
			}
			switch more := newlyAllowed(old, guard.Allow, edited, allows); {
			case !restricts(guard):
			case len(allows) == 0:
				all = append(all, Weakening{
					By: guard.Clause, Change: fmt.Sprintf("stops guarding the %s of %s", edit, pattern), Lost: true,
				})
			case more != "":
				all = append(all, Weakening{By: guard.Clause, Change: more})
			}
		}
	}
	return all
}

// newlyAllowed describes the actors whom one old protector refused, and whom every new protector may allow.
func newlyAllowed(old *policy.Policy, allowed policy.Actors, edited *policy.Policy, allows []policy.Actors) string {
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

package planner

import (
	"cmp"
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// claimState is whether a rule or guard applies to a mark on one node.
type claimState int

const (
	// live means that it applies.
	live claimState = iota
	// relabelled means that it would apply but for a relabel, which may not lift protection.
	relabelled
	// lingering means that it no longer applies, but keeps what the node has until its clearAfter has passed.
	lingering
	// frozen means that whether it applies is not known.
	frozen
	// warnOnly means that the rule is in Warn mode, and leaves in place a mark that it or an ended rule had set.
	warnOnly
)

// claimReason is why a rule or guard has a say in a mark.
type claimReason struct {
	state   claimState
	matched ledger.Matched
	// unproven marks a frozen rule that keeps a mark from being removed, but does
	// not begin to protect it: the rule may never have applied.
	unproven bool
	// gone is whether the ledger says that the mark is off the node. A rule that only keeps it then has nothing to keep.
	gone bool
}

// claim is one rule's say in one mark.
type claim struct {
	claimReason
	policy.Want
	rule *policy.Rule
}

// sets reports whether there is a claim, by a rule that applies, for exactly this value.
func (c *claim) sets(v value) bool { return c != nil && c.state == live && valued(c.Value) == v }

// applies reports whether there is a claim, and its rule applies or has only just stopped.
func (c *claim) applies() bool { return c != nil && (c.state == live || c.state == lingering) }

// gives reports whether its rule would add the mark to a running node.
func (c claim) gives() bool { return c.state == live && !c.Once }

// leavesAlone reports whether the rule leaves a mark with this entry as it finds it.
func (c *claim) leavesAlone(e ledger.Entry) bool {
	keeps := c.rule.Existing == policy.Keep || c.Interim
	return keeps && !e.Ours()
}

// cover is one guard's say in one taint.
type cover struct {
	claimReason
	guard *policy.Guard
}

// demand is everything that the policy says of one mark on one node.
type demand struct {
	// claims and covers are in policy order.
	claims []claim
	covers []cover
	// protectedByNewerPolicy means that the ledger lists the taint as protected, and was written
	// by something that knew more: a later policy, any policy, or a newer release.
	// The taint is then left exactly as it is, and there are no claims or covers.
	protectedByNewerPolicy bool
	// recordedRule is the name in the mark's ledger entry, and recordedRuleFits
	// whether the policy has a rule or guard of that name that could have made the entry.
	recordedRule     string
	recordedRuleFits bool
}

func (d demand) size() int {
	if d.protectedByNewerPolicy {
		return 1
	}
	return len(d.claims) + len(d.covers)
}

// has reports whether the rule or guard of that name has a say.
func (d demand) has(name string) bool {
	return slices.ContainsFunc(d.claims, func(c claim) bool { return c.rule.Clause.Name == name }) ||
		slices.ContainsFunc(d.covers, func(c cover) bool { return c.guard.Clause.Name == name })
}

// each yields every rule and guard that has a say, in policy order.
func (d demand) each(yield func(*policy.Header, claimReason) bool) {
	for _, c := range d.claims {
		if !yield(&c.rule.Header, c.claimReason) {
			return
		}
	}
	for _, c := range d.covers {
		if !yield(&c.guard.Header, c.claimReason) {
			return
		}
	}
}

// last returns the last claim that passes the test, or nil.
func (d demand) last(test func(claim) bool) *claim {
	for i := range slices.Backward(d.claims) {
		if test(d.claims[i]) {
			return &d.claims[i]
		}
	}
	return nil
}

// givenBy returns the claim by which a rule would add the mark to a running node, or nil.
func (d demand) givenBy(rule policy.Clause) *claim {
	return d.last(func(c claim) bool { return c.gives() && c.rule.Clause == rule })
}

// once returns the last claim by an OnInitialization rule, or nil.
func (d demand) once() *claim { return d.last(func(c claim) bool { return c.Once }) }

// winner returns the claim that keeps the mark on the node, given the value that it has, or nil.
func (d demand) winner(current string) *claim {
	always := func(s claimState) func(claim) bool { return func(c claim) bool { return !c.Once && c.state == s } }
	// Among rules that apply the later wins. One that only keeps the mark beats an earlier one only where the mark has its value.
	latest := d.last(func(c claim) bool {
		if always(frozen)(c) || always(lingering)(c) {
			return c.Value == current && !c.gone
		}
		return always(live)(c) || always(relabelled)(c)
	})
	if latest == nil {
		return cmp.Or(d.last(always(lingering)), d.last(always(frozen)), d.last(always(warnOnly)))
	}
	// A relabel may not change a protected value by bringing in another rule.
	kept := d.last(func(c claim) bool { return always(relabelled)(c) && c.Value == current })
	if kept != nil && latest.Value != current {
		return kept
	}
	return latest
}

// keeps reports whether anything keeps the mark on the node.
func (d demand) keeps(current string) bool {
	return d.protectedByNewerPolicy || d.winner(current) != nil
}

// wanted returns the value that a rule which applies wants the mark to have, if any does.
func (d demand) wanted(current string) value {
	if winner := d.winner(current); winner != nil && winner.state == live {
		return valued(winner.Value)
	}
	return value{}
}

// matched returns each distinct set of labels that the selectors matched.
func (d demand) matched() (all []ledger.Matched) {
	for _, b := range d.each {
		if b.matched != nil && !slices.ContainsFunc(all, b.matched.Equal) {
			all = append(all, b.matched)
		}
	}
	return all
}

func ruleNamed(name string) policy.Clause {
	return policy.Clause{Kind: policy.KindRule, Name: name}
}

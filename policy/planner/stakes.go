package planner

import (
	"cmp"
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// standing is whether a rule or guard applies to a mark on one node.
type standing int

const (
	// live means that the rule or guard applies.
	live standing = iota
	// relabelled means that it would apply but for a relabel, and a relabel may not lift protection.
	relabelled
	// lingering means that the rule gives the node nothing new, but keeps what the node has.
	lingering
	// frozen means that the selection could not be tested.
	frozen
	// warnOnly means that the rule is in Warn mode.
	// It leaves in place a mark that it, or a rule that has ended, had set.
	warnOnly
)

// basis is why a rule or guard has a say in a mark.
type basis struct {
	state   standing
	matched ledger.Matched
	// unproven marks a frozen rule that may never have applied.
	// The rule keeps the mark from being retired, but does not begin to protect it.
	unproven bool
	// gone is whether the ledger says that the mark is off the node.
	// A frozen or lingering rule then has nothing to keep.
	gone bool
}

// Stake is one rule's say in one mark.
type Stake struct {
	basis
	policy.Want
	Rule *policy.Rule
}

// Live reports whether the stake's rule applies.
func (c Stake) Live() bool { return c.state == live }

// Enforced is false for the stake of a rule in Warn mode.
func (c Stake) Enforced() bool { return c.state != warnOnly }

// AsInterim returns the stake in the NoSchedule with which a drain closes the node, before this stake's NoExecute.
func (c Stake) AsInterim() Stake {
	interim := Stake{Want: policy.Want{Mark: policy.DrainTaintOf(c.Mark), Value: c.Value, Interim: true}, Rule: c.Rule}
	if c.Rule.Protected { // A relabel may not lift the NoSchedule either.
		interim.matched = c.matched
	}
	return interim
}

// Sets reports whether the stake, which may be nil, is of a rule that applies and wants exactly this value.
func (c *Stake) Sets(v Value) bool { return c != nil && c.state == live && Valued(c.Value) == v }

// applies reports whether the stake, which may be nil, is of a rule that applies or is lingering.
func (c *Stake) applies() bool { return c != nil && (c.state == live || c.state == lingering) }

// Gives reports whether the stake's rule would add the mark to a running node.
func (c Stake) Gives() bool { return c.state == live && !c.Once }

// LeavesAlone reports whether the rule accepts any value that somebody else has given the mark.
func (c *Stake) LeavesAlone(e ledger.Entry) bool {
	keeps := c.Rule.Existing == policy.Keep || c.Interim
	return keeps && !e.Ours()
}

// cover is one guard's say in one taint.
type cover struct {
	basis
	guard *policy.Guard
}

// Demand is everything that the policy says of one mark on one node.
type Demand struct {
	// These are in policy order.
	Stakes []Stake
	covers []cover
	// ProtectedByNewerPolicy means that the ledger lists the taint as protected, under a policy or a release that this
	// replica does not have. The taint is then left exactly as it is, and there are no stakes or covers.
	ProtectedByNewerPolicy bool
	// recordedRule is the name in the mark's ledger entry.
	// recordedRuleFits is whether the policy has a rule or guard of that name which could have made the entry.
	recordedRule     string
	recordedRuleFits bool
}

// With returns the demand with one more stake.
func (d Demand) With(s Stake) Demand {
	d.Stakes = append(slices.Clip(d.Stakes), s)
	return d
}

func (d Demand) size() int {
	if d.ProtectedByNewerPolicy {
		return 1
	}
	return len(d.Stakes) + len(d.covers)
}

// Has reports whether the rule or guard of that name has a say.
func (d Demand) Has(name string) bool {
	return slices.ContainsFunc(d.Stakes, func(c Stake) bool { return c.Rule.Clause.Name == name }) ||
		slices.ContainsFunc(d.covers, func(c cover) bool { return c.guard.Clause.Name == name })
}

// each yields every rule and guard that has a say, in policy order.
func (d Demand) each(yield func(*policy.Header, basis) bool) {
	for _, c := range d.Stakes {
		if !yield(&c.Rule.Header, c.basis) {
			return
		}
	}
	for _, c := range d.covers {
		if !yield(&c.guard.Header, c.basis) {
			return
		}
	}
}

// Last returns the last stake that passes the test, or nil.
func (d Demand) Last(test func(Stake) bool) *Stake {
	for i := range slices.Backward(d.Stakes) {
		if test(d.Stakes[i]) {
			return &d.Stakes[i]
		}
	}
	return nil
}

// GivenBy returns the stake by which a rule would add the mark to a running node, or nil.
func (d Demand) GivenBy(rule policy.Clause) *Stake {
	return d.Last(func(c Stake) bool { return c.Gives() && c.Rule.Clause == rule })
}

// once returns the last stake that is given only at initialization, or nil.
func (d Demand) once() *Stake { return d.Last(func(c Stake) bool { return c.Once }) }

// Winner returns the stake that keeps the mark on the node, given the mark's present value, or nil.
func (d Demand) Winner(current string) *Stake {
	always := func(s standing) func(Stake) bool { return func(c Stake) bool { return !c.Once && c.state == s } }
	// The later rule wins. But a frozen or lingering rule can win here only if the mark already has that rule's value.
	latest := d.Last(func(c Stake) bool {
		if always(frozen)(c) || always(lingering)(c) {
			return c.Value == current && !c.gone
		}
		return always(live)(c) || always(relabelled)(c)
	})
	if latest == nil {
		return cmp.Or(d.Last(always(lingering)), d.Last(always(frozen)), d.Last(always(warnOnly)))
	}
	// A relabel may not change a protected value by bringing in another rule.
	kept := d.Last(func(c Stake) bool { return always(relabelled)(c) && c.Value == current })
	if kept != nil && latest.Value != current {
		return kept
	}
	return latest
}

// keeps reports whether anything keeps the mark on the node.
func (d Demand) keeps(current string) bool {
	return d.ProtectedByNewerPolicy || d.Winner(current) != nil
}

// Wanted returns the value that a rule which applies wants the mark to have, if any does.
func (d Demand) Wanted(current string) Value {
	if winner := d.Winner(current); winner != nil && winner.state == live {
		return Valued(winner.Value)
	}
	return Value{}
}

// matched returns each distinct set of labels that the selectors matched.
func (d Demand) matched() (all []ledger.Matched) {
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

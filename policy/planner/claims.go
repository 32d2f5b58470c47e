package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// standing is how a rule or guard stands towards a mark on one node.
type standing int

const (
	// live means that it applies.
	live standing = iota
	// relabelled means that it would apply but for a relabel, which may not lift protection.
	relabelled
	// frozen means that whether it applies is not known.
	frozen
	// warnOnly means that the rule set the mark, and has since been switched to Warn.
	warnOnly
)

// basis is why a rule or guard has a say in a mark.
type basis struct {
	standing standing
	matched  ledger.Matched
	// unproven marks a frozen rule that keeps a mark from being removed, but does
	// not begin to protect it: the rule may never have applied.
	unproven bool
}

// claim is one rule's say in one mark.
type claim struct {
	basis
	policy.Want
	rule *policy.Rule
}

// cover is one guard's say in one taint.
type cover struct {
	basis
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
func (d demand) each(yield func(*policy.Header, basis) bool) {
	for _, c := range d.claims {
		if !yield(&c.rule.Header, c.basis) {
			return
		}
	}
	for _, c := range d.covers {
		if !yield(&c.guard.Header, c.basis) {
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

// once returns the last claim by an OnInitialization rule, or nil.
func (d demand) once() *claim { return d.last(func(c claim) bool { return c.Once }) }

// winner returns the claim that keeps the mark on the node, given the value that it has, or nil.
func (d demand) winner(current string) *claim {
	always := func(s standing) func(claim) bool { return func(c claim) bool { return !c.Once && c.standing == s } }
	// Among rules that apply the later wins. A frozen rule beats an earlier one only where the mark has its value.
	latest := d.last(func(c claim) bool {
		if always(frozen)(c) {
			return c.Value == current
		}
		return always(live)(c) || always(relabelled)(c)
	})
	if latest == nil {
		return cmp.Or(d.last(always(frozen)), d.last(always(warnOnly)))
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
	if winner := d.winner(current); winner != nil && winner.standing == live {
		return valued(winner.Value)
	}
	return value{}
}

// protector is a rule or guard that must allow an edit.
type protector struct {
	clause      policy.Clause
	description string
	order       int
	allow       policy.Actors
	releaseFor  time.Duration
	// unknown marks the stand-in for a newer policy's protector, which allows nobody.
	unknown bool
}

func (p protector) String() string {
	if p.clause.Name == "" {
		return "the node's ledger"
	}
	return p.clause.String()
}

func guardProtector(g *policy.Guard) protector {
	return protector{clause: g.Clause, description: g.Description, order: g.Order, allow: g.Allow}
}

// protectors returns the rules and guards that restrict the taint's removal.
func (d demand) protectors() []protector {
	if d.protectedByNewerPolicy {
		return []protector{{clause: ruleNamed(d.recordedRule), order: -1, unknown: true}}
	}
	var all []protector
	for _, c := range d.claims {
		if r := c.rule; r.Protected && c.standing != warnOnly && !c.unproven && !c.Fence && !policy.IsLabel(c.Mark) {
			all = append(all, protector{clause: r.Clause, description: r.Description, order: r.Order, allow: r.Allow, releaseFor: r.ReleaseFor})
		}
	}
	for _, c := range d.covers {
		if c.guard.RestrictsRemove && !c.unproven {
			all = append(all, guardProtector(c.guard))
		}
	}
	return distinct(all)
}

func (d demand) protected() bool { return len(d.protectors()) > 0 }

func distinct(all []protector) []protector {
	slices.SortFunc(all, func(a, b protector) int { return a.order - b.order })
	return slices.CompactFunc(all, func(a, b protector) bool { return a.order == b.order })
}

// releaseEnd returns when a release runs out, or the zero time if it does not.
func (d demand) releaseEnd(release ledger.Grant) time.Time {
	end := release.Until
	for _, p := range d.protectors() {
		if p.releaseFor > 0 {
			end = times.Earliest(end, release.At.Add(p.releaseFor))
		}
	}
	return end
}

// released reports whether the entry has a release that has not run out.
func (d demand) released(e ledger.Entry, now time.Time) bool {
	if !e.HasRelease() {
		return false
	}
	end := d.releaseEnd(e.Release)
	return end.IsZero() || now.Before(end)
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

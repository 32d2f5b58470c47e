package planner

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// This file gives what lies behind a plan, for the forecast and for the commands to put into words.

// Selected is a rule or guard whose labels and names select a node.
type Selected struct {
	*policy.Header
	// Applies is whether the rest of its selection holds too.
	Applies bool
}

// Selection returns the rules and guards that select the node, in policy order.
func (p Plan) Selection() (all []Selected) {
	after, in := p.outcome.after, p.request.policy
	name, seen, verdicts := after.Subject.Node.Name, after.Subject.Labels, maps.Collect(after.verdicts())
	add := func(h *policy.Header) {
		v, counts := verdicts[h.Clause]
		selects := counts || h.SelectsLabels(seen) && h.SelectsName(name)
		if selects {
			all = append(all, Selected{h, counts && v.Applies()})
		}
	}
	for _, rule := range in.Rules.Candidates(name, seen) {
		add(&rule.Header)
	}
	for _, guard := range in.Guards.Candidates(name, seen) {
		add(&guard.Header)
	}
	return all
}

// Verdicts yields every clause of the policy, with its verdict on the node.
func (p Plan) Verdicts() iter.Seq2[*policy.Header, policy.Verdict] {
	return func(yield func(*policy.Header, policy.Verdict) bool) {
		node, in, counted := p.request.write.Old, p.request.policy, maps.Collect(p.outcome.after.verdicts())
		// This has a fresh CEL budget.
		subject := touchOf(in, p.request.world, node, nil).subjectOf(node, p.outcome.before.Seen)
		for _, found := range p.outcome.after.PutOff {
			counted[found.Clause.Clause] = found.Verdict
		}
		for _, h := range in.Headers() {
			v, counts := counted[h.Clause]
			if !counts {
				v = h.Test(subject)
				v.Failed = cmp.Or(v.Failed, policy.PartBehavior)
			}
			if !yield(h, v) {
				return
			}
		}
	}
}

// TaintFacts is what the planner knows of one taint of the stored node.
type TaintFacts struct {
	// Taint has the stored value. If the taint is not Present, it has the value that it would come back with.
	Taint   corev1.Taint
	Present bool
	// OfPool is whether the node's Karpenter NodePool declares the taint.
	OfPool bool
	// Absent is set if a rule has taken the taint off, and remembers it.
	Absent *ledger.Absent
	Entry  ledger.Entry
	// Rule keeps the taint on or has given it, and may be nil. Want is the taint as that rule declares it.
	Rule *policy.Rule
	Want policy.Want
	// At most one of these is set.
	Frozen, WarnOnly bool

	Protectors []Protector
}

// Protector is a rule or guard that must allow a removal.
type Protector struct {
	// By is as in `rule "gpu"`, and Allowed says whom that rule allows.
	By          string `json:"by"`
	Allowed     string `json:"allowed"`
	Description string `json:"description,omitempty"`
}

// Taints describes the taints on the stored node, and the taints that its ledger remembers.
func (p Plan) Taints() (facts []TaintFacts) {
	before, pool := p.outcome.before, poolClaimOn(p.request.write.Old, p.request.world.Pools)
	all := slices.Concat(sortedMarks(before.ledger.Entries), sortedMarks(before.ledger.Absent))
	for _, t := range before.marks.Taints {
		all = append(all, taint.IDOf(t))
	}
	slices.SortFunc(all, taint.Compare)
	for _, m := range slices.DeleteFunc(slices.Compact(all), policy.IsLabel) {
		d, stored := before.Demands[m], before.marks.Get(m)
		f := TaintFacts{
			Taint: m.With(stored.Text), Present: stored.Present,
			Entry: before.ledger.Entries[m], Frozen: d.ProtectedByNewerPolicy,
		}
		f.OfPool = !pool.unknown && pool.spares(m)
		if a, keptOff := before.ledger.Absent[m]; keptOff && !stored.Present {
			f.Absent, f.Taint.Value = &a, a.Value
		}
		if c := cmp.Or(d.Winner(f.Entry.Value), d.once()); c != nil {
			f.Rule, f.Want, f.Frozen, f.WarnOnly = c.Rule, c.Want, c.state == frozen, c.state == warnOnly
			f.Taint.Value = cmp.Or(stored, Valued(c.Value)).Text
		}
		for _, by := range d.protectors() {
			f.Protectors = append(f.Protectors, Protector{
				by.String(), p.request.policy.Allowed(*by.allow), by.Description,
			})
		}
		facts = append(facts, f)
	}
	return facts
}

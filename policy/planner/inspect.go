package planner

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Inspection is what the planner knows of a stored node, for package explain to put into words.
type Inspection struct {
	Initializing bool
	// Subject is the node as selection sees it.
	Subject policy.Subject
	// Taints holds those on the node, and those that are released or due.
	Taints []TaintFacts
	Waits  []Wait
	// Verdicts holds what counts for each rule that applies or is frozen, which its selection alone does not say.
	Verdicts map[policy.Clause]policy.Verdict
}

// TaintFacts is what the planner knows of one taint.
type TaintFacts struct {
	// Taint has the stored value or, if it is not Present, the one that its rule wants.
	Taint   corev1.Taint
	Present bool
	// OfPool is whether the node's Karpenter NodePool declares it.
	OfPool bool
	// Entry is from the stored ledger.
	Entry ledger.Entry
	// Rule is the rule that keeps it on or gave it, and Want what that declares. It may be nil.
	Rule *policy.Rule
	Want policy.Want
	// At most one of these is set.
	Frozen, WarnOnly, Relabelled bool

	Protectors []Protector
	// Release is nil unless one stands. Its Until is when it runs out for any reason.
	Release *ledger.Grant
	// Due is what backfill is going to do to the taint, or nil.
	Due *Edit
}

// Protector is a rule or guard that must allow a removal.
type Protector struct {
	// Name is as in `rule "gpu"`.
	Name, Description string
	Allow             policy.Actors
}

// Inspect plans a touch of the node, and returns what lies behind the result.
func Inspect(p *policy.Policy, world World, node *corev1.Node) Inspection {
	o := planTouch(p, world, node, Touch{})
	all := slices.Concat(sortedMarks(o.waiting), sortedMarks(o.next.ledger.Entries))
	if !o.may.record {
		all = append(all, sortedMarks(o.stored.ledger.Entries)...)
	}
	for _, t := range slices.Concat(o.stored.marks.taints, o.next.marks.taints) {
		all = append(all, taint.IDOf(t))
	}
	slices.SortFunc(all, taint.Compare)

	x := Inspection{Initializing: o.may.initializing, Subject: subjectOf(newRequest(p, world, o.write), node, o.stored)}
	x.Waits, x.Verdicts = o.waits, maps.Collect(o.after.verdicts())
	for _, m := range slices.DeleteFunc(slices.Compact(all), policy.IsLabel) {
		x.Taints = append(x.Taints, factsOf(o, m))
	}
	return x
}

func factsOf(o outcome, m mark) TaintFacts {
	d, stored := o.before.demands[m], o.stored.marks.get(m)
	f := TaintFacts{Taint: m.With(stored.text), Present: stored.present, Entry: o.stored.ledger.Entries[m], OfPool: !o.pool.unknown && o.pool.spares(m)}
	if c := cmp.Or(d.winner(f.Entry.Value), d.once()); c != nil {
		f.Rule, f.Want = c.rule, c.Want
		f.Frozen, f.WarnOnly, f.Relabelled = c.standing == frozen, c.standing == warnOnly, c.standing == relabelled
		f.Taint.Value = cmp.Or(stored, valued(c.Value)).text
	} else {
		f.Frozen, f.Relabelled = d.protectedByNewerPolicy, d.isRelabelled()
	}
	for _, p := range d.protectors() {
		f.Protectors = append(f.Protectors, Protector{p.String(), p.description, p.allow})
	}
	e := o.next.ledger.Entries[m]
	if !o.may.record { // The ledger stays as it is.
		e = f.Entry
	}
	if e.HasRelease() {
		f.Release = &e.Release
		f.Release.Until = d.releaseEnd(e.Release)
	}
	if due, waits := o.waiting[m]; waits {
		f.Due = &due
	} else if to := o.next.marks.get(m); to != stored {
		f.Due = new(edit{m, stored, to}.planned(o.changedBy[m]))
	}
	return f
}

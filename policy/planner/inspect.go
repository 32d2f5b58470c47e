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

// Inspection is what the planner knows of a stored node, for the commands to put into words.
type Inspection struct {
	Initializing bool
	// Subject is the node as selection sees it.
	Subject policy.Subject
	// Taints holds those on the node, and those that are released or due.
	Taints []TaintFacts
	Waits  []Wait
	// Needs and Counts are as in a [Plan], but the counts are only the stages'.
	Needs  []Need
	Counts []Count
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
	// Absent is set if a rule has taken it off, and remembers it.
	Absent *ledger.Absent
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
	Due *Change
}

// Protector is a rule or guard that must allow a removal.
type Protector struct {
	// Name is as in `rule "gpu"`.
	Name, Description string
	Allow             policy.Actors
}

// Inspect plans a touch of the node, and returns what lies behind the result.
func Inspect(p *policy.Policy, world World, node *corev1.Node) Inspection {
	o := run(touchOf(p.Resume(), world, node, &Touch{}))
	before, after := o.before, o.after
	// Where the ledger cannot be written, it stays as it is.
	entries := after.ledger.Entries
	if !o.may.record {
		entries = before.ledger.Entries
	}
	due, needs := map[mark]*Change{}, needsOf(o)
	limited := slices.DeleteFunc(slices.Clone(needs), func(n Need) bool { return n.Kind != Give })
	for _, c := range append(o.moved.changes(before.state, before.marks, after.marks), Changes(limited)...) {
		due[taint.IDOf(c.Taint)] = &c
	}
	all := slices.Concat(sortedMarks(due), sortedMarks(entries), sortedMarks(after.ledger.Entries), sortedMarks(before.ledger.Absent))
	for _, t := range before.marks.taints {
		all = append(all, taint.IDOf(t))
	}
	slices.SortFunc(all, taint.Compare)

	x := Inspection{
		Initializing: o.may.initializing, Waits: after.progress.waits, Verdicts: maps.Collect(after.verdicts()),
		Needs: needs, Counts: after.progress.counts,
		Subject: touchOf(p, world, node, nil).subjectOf(node, before.seen), // It has a CEL budget of its own.
	}
	pool := poolClaimOn(node, world.Pools)
	for _, m := range slices.DeleteFunc(slices.Compact(all), policy.IsLabel) {
		f := factsOf(before, m, entries[m])
		f.Due, f.OfPool = due[m], !pool.unknown && pool.spares(m)
		x.Taints = append(x.Taints, f)
	}
	return x
}

// factsOf describes a taint of the stored node. next is its entry once backfill has been there.
func factsOf(before *version, m mark, next ledger.Entry) TaintFacts {
	d, stored := before.demands[m], before.marks.get(m)
	f := TaintFacts{Taint: m.With(stored.text), Present: stored.present, Entry: before.ledger.Entries[m]}
	if a, keptOff := before.ledger.Absent[m]; keptOff && !stored.present {
		f.Absent, f.Taint.Value = &a, a.Value
	}
	if c := cmp.Or(d.winner(f.Entry.Value), d.once()); c != nil {
		f.Rule, f.Want = c.rule, c.Want
		f.Frozen, f.WarnOnly, f.Relabelled = c.state == frozen, c.state == warnOnly, c.state == relabelled
		f.Taint.Value = cmp.Or(stored, valued(c.Value)).text
	} else {
		f.Frozen, f.Relabelled = d.protectedByNewerPolicy, d.isRelabelled()
	}
	for _, p := range d.protectors() {
		f.Protectors = append(f.Protectors, Protector{p.String(), p.description, p.allow})
	}
	if next.HasRelease() {
		f.Release = &next.Release
		f.Release.Until = d.releaseEnd(next.Release)
	}
	return f
}

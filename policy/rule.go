package policy

import (
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// Kind tells the parts of a policy apart. Their names cannot, since a rule may have any name.
type Kind string

// The kinds of [Clause].
const (
	KindRule          Kind = "rule"
	KindGuard         Kind = "guard"
	KindAuthoritative Kind = "authoritative"
	// KindGate is no part of a policy, but its taint is removed as if it were.
	KindGate Kind = "gate"
	// KindTimer is likewise behind the removal of a taint whose time is up.
	KindTimer Kind = "timer"
)

// InPolicy reports whether a policy can have clauses of this kind.
func (k Kind) InPolicy() bool { return k != KindGate && k != KindTimer }

// Clause names a rule, a guard, authoritative, the gate or a timer.
type Clause struct {
	Kind Kind
	// Name is the same as Kind unless it is a rule or a guard.
	Name string
}

// String describes the clause, as in `rule "gpu"`.
func (c Clause) String() string {
	if c.Kind != KindRule && c.Kind != KindGuard {
		return c.Name
	}
	return string(c.Kind) + ` "` + c.Name + `"`
}

// MarshalText gives only the name.
func (c Clause) MarshalText() ([]byte, error) { return []byte(c.Name), nil }

// UnmarshalText leaves the Kind empty.
func (c *Clause) UnmarshalText(name []byte) error {
	*c = Clause{Name: string(name)}
	return nil
}

// Header is what rules, guards and authoritative have in common.
type Header struct {
	Clause Clause
	// Description is one line of the author's, or "".
	Description string
	Selection
	// Order is the clause's rank in the whole policy. Where rules overlap, the later wins.
	Order int
	// Warn is mode: Warn.
	Warn bool
	// Team is empty, and Revision is 0, for a clause of the main policy.
	// A team's clause has the Revision of its [TeamPolicy].
	Team     string
	Revision uint64

	// position is where a warning about the clause points.
	position yamldoc.Error
	// digest stands for the clause's own fields, as they are written.
	digest uint64
}

// Defers reports whether the clause is a team's.
// A team gives way to the main policy wherever both have a say in a mark.
func (h *Header) Defers() bool { return h.Team != "" }

func (h *Header) header() *Header { return h }

// Mark identifies something that a rule puts on a node: a taint or, with no
// effect, a label. The two are added, overridden and given back in the same way.
type Mark = taint.ID

// IsLabel reports whether the mark is a label.
func IsLabel(m Mark) bool { return m.Effect == "" }

// Want is a mark as a rule declares it.
type Want struct {
	Mark  Mark
	Value string
	// Once is propagation: OnInitialization.
	Once bool
	// Sourced is whether it was read from a source object.
	Sourced bool
	// Interim marks a taint that the rule does not declare, but gives on the way to one that it does.
	// It leaves an existing taint alone, and only backfill gives it.
	Interim bool
}

// Existing is what a rule does with a taint or label that is already there.
type Existing string

// The values of a rule's field existing.
const (
	Override Existing = "Override"
	Keep     Existing = "Keep"
	Adopt    Existing = "Adopt"
)

// Rule keeps taints and labels on the nodes that it selects.
type Rule struct {
	Header
	Terms
	Wants    []Want
	Existing Existing

	Protected bool
	Allow     Actors
	// ToleratedBy is nil if any pod may tolerate the taints.
	ToleratedBy *Tolerators
	// ReleaseFor is 0 if a release does not run out.
	ReleaseFor time.Duration

	// Fingerprint stands for the selection and taints of a rule that keeps records. A ledger
	// knows the rule by it, so a rename changes nothing and an edit is noticed.
	Fingerprint string
	// settings holds what each behavior has read of the rule.
	settings []any
}

// ExistingFor is the rule's Existing for one mark.
// A team's rule never adopts a label: the label would go when the rule ends, and other rules may select by it.
func (r *Rule) ExistingFor(m Mark) Existing {
	if r.Existing == Adopt && r.Defers() && IsLabel(m) {
		return Override
	}
	return r.Existing
}

// Declares returns the rule's own entry for a mark, if it has one.
func (r *Rule) Declares(m Mark) (Want, bool) { return Find(r.Wants, m) }

// Find returns the entry for a mark, if the list has one.
func Find(wants []Want, m Mark) (Want, bool) {
	if i := slices.IndexFunc(wants, func(w Want) bool { return w.Mark == m }); i >= 0 {
		return wants[i], true
	}
	return Want{}, false
}

// Supplies reports whether the objects of the rule's source can carry marks of this sort.
func (r *Rule) Supplies(m Mark) bool {
	switch {
	case r.Source == nil:
		return false
	case IsLabel(m):
		return r.Source.LabelsFrom != ""
	default:
		return r.Source.TaintsFrom != ""
	}
}

// Guard protects taints that others set.
type Guard struct {
	Header
	Patterns                      []taint.Pattern
	RestrictsAdd, RestrictsRemove bool
	Allow                         Actors
}

// Covers reports whether the guard is about the taint. Wildcards pass over the
// taints of other systems, which must go on setting and clearing them.
func (g *Guard) Covers(m Mark) bool { return !IsLabel(m) && g.CoversAll(taint.Pattern(m)) }

// CoversAll reports whether the guard is about every taint that a guard with the other pattern is.
func (g *Guard) CoversAll(other taint.Pattern) bool { return covers(g.Patterns, other) }

func covers(patterns []taint.Pattern, other taint.Pattern) bool {
	return slices.ContainsFunc(patterns, func(p taint.Pattern) bool {
		// A pattern that matches the other's text, stars included, matches all that the other does.
		if !p.Matches(taint.ID(other)) {
			return false
		}
		return !p.Wild() || other.Wild() || taint.Owner(other.Key) == ""
	})
}

// Authoritative removes the taints that no rule declares.
type Authoritative struct {
	Header
	Keep []taint.Pattern
}

// Keeps reports whether a pattern in keep matches the taint.
func (a *Authoritative) Keeps(m Mark) bool {
	return slices.ContainsFunc(a.Keep, func(p taint.Pattern) bool { return p.Matches(m) })
}

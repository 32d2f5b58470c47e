// Package policy is the policy language. It reads documents into a Policy, and tests which of
// its rules select a node. It knows nothing of ledgers or of writes.
package policy

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Policy is a valid set of rules and guards. It is not changed after Parse.
type Policy struct {
	// Hash identifies the text. It is empty if no policy has ever been seen.
	Hash string
	// ID also covers the teams' policies that are joined to it. With none, it is the Hash.
	ID string
	// Revision is the resourceVersion of the ConfigMap, or 0 if that is not known. Ledgers record it,
	// and a policy never gives up a taint that a later revision protected.
	Revision uint64
	Lineage

	Derived
	// Language is the behaviors that the policy was read with.
	Language Language
	// Authoritative is nil unless the policy has it.
	Authoritative *Authoritative

	// Allow is allowed by every rule and guard.
	Allow            Actors
	EvictionInterval time.Duration
	// Paused is for any reason, and PausedByText by the field paused.
	Paused, PausedByText bool
	// ConfirmAbove is nil unless the policy has it.
	ConfirmAbove *intstr.IntOrString

	// Teams holds the grants, by name.
	Teams map[string]*Team
	Joined
}

// Derived is a policy's rules and guards, and what follows from them.
type Derived struct {
	Rules  Index[*Rule]
	Guards Index[*Guard]
	// WithPlaces holds the rules that have Places, in any mode.
	WithPlaces []*Rule
	// Reads is what the rules can see of a node beyond its marks, and Needs what they ask of the cluster.
	Reads when.Reads
	Needs Needs
	// HasWhen is whether there is any CEL.
	HasWhen bool

	// givenOnce holds the taints that some rule declares as OnInitialization.
	givenOnce     map[Mark]bool
	hasTaintsFrom bool
}

// withClauses returns the policy with other rules and guards, and with all that follows from them.
func (p Policy) withClauses(rules []*Rule, guards []*Guard) *Policy {
	p.Derived = Derived{Rules: newIndex(rules), Guards: newIndex(guards), givenOnce: map[Mark]bool{}}
	for _, h := range p.Headers() {
		if h.When != nil {
			p.HasWhen = true
			p.Reads.Add(h.When.Reads)
		}
	}
	for _, r := range rules {
		p.Needs.add(r.Needs)
		p.Reads.Add(r.Reads)
		p.HasWhen = p.HasWhen || len(r.Whens) > 0
		p.hasTaintsFrom = p.hasTaintsFrom || r.Supplies(AnyTaint)
		for _, w := range r.Wants {
			if w.Once {
				p.givenOnce[w.Mark] = true
			}
		}
		if r.Places != nil {
			p.WithPlaces = append(p.WithPlaces, r)
		}
	}
	return &p
}

// None returns what is in force when no valid policy has ever been seen. An empty
// policy would end every rule. This one ends none: it keeps ledgers and protected taints as
// they are, and takes off the pending taint.
func None() *Policy { return &Policy{} }

// Pause returns the same policy, with the same hash, paused.
func (p Policy) Pause() *Policy {
	p.Paused = true
	return &p
}

// Resume returns the same policy, not paused.
func (p *Policy) Resume() *Policy {
	if !p.Paused {
		return p
	}
	resumed := *p
	resumed.Paused = false
	return &resumed
}

// AtRevision returns the same policy with its Revision set.
func (p Policy) AtRevision(revision uint64) *Policy {
	p.Revision = revision
	return &p
}

// Names lists the rules, the guards and, if it is set, "authoritative".
func (p *Policy) Names() []string {
	all := []string{}
	for _, h := range p.Headers() {
		all = append(all, h.Clause.Name)
	}
	return all
}

// Headers returns the rules, then the guards, then authoritative.
func (p *Policy) Headers() []*Header {
	var all []*Header
	for _, r := range p.Rules.All {
		all = append(all, &r.Header)
	}
	for _, g := range p.Guards.All {
		all = append(all, &g.Header)
	}
	if p.Authoritative != nil {
		all = append(all, &p.Authoritative.Header)
	}
	return all
}

// Sources returns each distinct source.
func (p *Policy) Sources() []Source {
	var all []Source
	for _, h := range p.Headers() {
		if h.Source != nil && !slices.Contains(all, *h.Source) {
			all = append(all, *h.Source)
		}
	}
	return all
}

// MayGiveOnce reports whether some rule could give the taint at initialization,
// whichever nodes that rule selects.
func (p *Policy) MayGiveOnce(m Mark) bool {
	if p.hasTaintsFrom {
		return !IsLabel(m) && !taint.Reserved(m.Key)
	}
	return p.givenOnce[m]
}

// Header returns the rule, the guard or authoritative that a clause names, or nil.
func (p *Policy) Header(c Clause) *Header {
	if rule := p.Rules.Named(c.Name); rule != nil {
		return &rule.Header
	}
	if guard := p.Guards.Named(c.Name); guard != nil {
		return &guard.Header
	}
	if c.Kind == KindAuthoritative && p.Authoritative != nil {
		return &p.Authoritative.Header
	}
	return nil
}

// Using names the rules that pass a test.
func (p *Policy) Using(test func(*Rule) bool) (names []string) {
	for _, r := range p.Rules.All {
		if test(r) {
			names = append(names, r.Clause.Name)
		}
	}
	return names
}

// Closes reports whether a closing rule selects a node with this name and these labels.
func (p *Policy) Closes(name string, set labels.Set) bool {
	return slices.ContainsFunc(p.Rules.Candidates(name, set), func(r *Rule) bool {
		return r.Closing() && r.SelectsLabels(set) && r.SelectsName(name)
	})
}

// Package language reads policy documents into a Policy, and tests which of its
// rules select a node. It knows nothing of ledgers or of writes.
package language

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/internal/when"
)

// Policy is a valid set of rules and guards. It is not changed after Parse.
type Policy struct {
	// Hash identifies the text. It is empty if no policy has ever been seen.
	Hash string
	// Revision is the resourceVersion of the ConfigMap, or 0 if that is not known.
	Revision uint64
	// Previous is the hash of the policy that was in force just before this one, if that is known.
	Previous string

	Rules  Index[*Rule]
	Guards Index[*Guard]
	// Authoritative is nil unless the policy has it.
	Authoritative *Authoritative

	// Allow is allowed by every rule and guard.
	Allow            Actors
	EvictionInterval time.Duration
	Paused           bool
	// ConfirmAbove is nil unless the policy has it.
	ConfirmAbove *intstr.IntOrString

	// Reads is what the rules can see of a node beyond its marks, and Needs what they ask of the cluster.
	Reads    when.Reads
	Needs    Needs
	HasUntil bool

	// givenOnce holds the taints that some rule declares as OnInitialization.
	givenOnce     map[Mark]bool
	hasTaintsFrom bool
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

// Header returns the rule or guard that a clause names, or nil.
func (p *Policy) Header(c Clause) *Header {
	if rule := p.Rules.Named(c.Name); rule != nil {
		return &rule.Header
	}
	if guard := p.Guards.Named(c.Name); guard != nil {
		return &guard.Header
	}
	return nil
}

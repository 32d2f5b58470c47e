package policy

import "github.com/taintkeeper/taintkeeper/policy/when"

// Derived is a policy's rules and guards, and what follows from them.
type Derived struct {
	Rules  Index[*Rule]
	Guards Index[*Guard]
	// WithPlaces holds the rules that have maxUnavailable, in any mode.
	WithPlaces []*Rule

	// Reads is what the rules can see of a node beyond its marks, and Needs what they ask of the cluster.
	Reads when.Reads
	Needs Needs
	// HasWhen is whether there is any CEL, and HasUntil any until.
	HasWhen, HasUntil bool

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
		p.Needs.add(r)
		p.HasUntil = p.HasUntil || r.Until != nil
		if r.Until != nil && r.Until.When != nil {
			p.HasWhen = true
			p.Reads.Add(r.Until.When.Reads)
		}
		if r.Until != nil && r.Until.AgainOnReboot {
			p.Reads.Add(when.ReadsOf("status.nodeInfo"))
		}
		if r.Source != nil && r.Source.TaintsFrom != "" {
			p.hasTaintsFrom = true
		}
		for _, w := range r.Wants {
			if w.Once {
				p.givenOnce[w.Mark] = true
			}
		}
		if r.HasPlaces() {
			p.WithPlaces = append(p.WithPlaces, r)
			p.Reads.Add(when.ReadsOf("status.conditions", "spec.unschedulable"))
		}
	}
	return &p
}

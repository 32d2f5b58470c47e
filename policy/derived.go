package policy

import (
	"sync"

	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Derived is a policy's rules and guards, and what follows from them.
type Derived struct {
	Rules  Index[*Rule]
	Guards Index[*Guard]
	// Rolling holds the enforced rules that have maxUnavailable.
	Rolling []*Rule

	// Reads is what the rules can see of a node beyond its marks, and Needs what they ask of the cluster.
	Reads when.Reads
	Needs Needs
	// AlwaysReadsStatus is false if Reads has the status only for nodes that have a place in a roll.
	AlwaysReadsStatus bool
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
			p.Reads.Add(bootIDReads())
		}
		if r.Source != nil && r.Source.TaintsFrom != "" {
			p.hasTaintsFrom = true
		}
		for _, w := range r.Wants {
			if w.Once {
				p.givenOnce[w.Mark] = true
			}
		}
		if r.Rolls() && !r.Warn {
			p.Rolling = append(p.Rolling, r)
		}
	}
	p.AlwaysReadsStatus = p.Reads.Has("status")
	if p.Rolling != nil {
		p.Reads.Add(readyReads())
	}
	return &p
}

// bootIDReads has nodes watched for a new boot ID, as they would be for a when that reads it.
var bootIDReads = sync.OnceValue(func() when.Reads {
	condition, _ := when.Compile("node.status.nodeInfo.bootID == ''") // It is valid.
	return condition.Reads
})

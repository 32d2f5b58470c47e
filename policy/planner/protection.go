package planner

import (
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// protector is a rule or guard that must allow an edit. It points into the policy, since a forecast keeps each node's.
type protector struct {
	*policy.Header
	allow      *policy.Actors
	releaseFor time.Duration
	// unknown marks a protector that only the ledger tells of. It allows nobody.
	unknown bool
}

func (p protector) String() string {
	if p.Clause.Name == "" {
		return "the node's ledger"
	}
	return p.Clause.String()
}

func guardProtector(g *policy.Guard) protector { return protector{Header: &g.Header, allow: &g.Allow} }

// protectors returns the rules and guards that restrict the taint's removal.
func (d Demand) protectors() []protector {
	if d.ProtectedByNewerPolicy {
		recorded := &policy.Header{Clause: ruleNamed(d.recordedRule), Order: -1}
		return []protector{{Header: recorded, allow: &policy.Actors{}, unknown: true}}
	}
	var all []protector
	for _, c := range d.Stakes {
		r, inForce := c.Rule, c.state != warnOnly && !c.unproven
		if r.Protected && inForce && !policy.IsLabel(c.Mark) {
			all = append(all, protector{Header: &r.Header, allow: &r.Allow, releaseFor: r.ReleaseFor})
		}
	}
	for _, c := range d.covers {
		if c.guard.RestrictsRemove && !c.unproven {
			all = append(all, guardProtector(c.guard))
		}
	}
	return distinct(all)
}

// ProtectedBy returns the first protector of a taint that is protected, and its name for a message.
func (d Demand) ProtectedBy() (policy.Clause, string) {
	return d.protectors()[0].Clause, d.protectors()[0].String()
}

// Protected reports whether any rule or guard restricts the taint's removal.
func (d Demand) Protected() bool { return len(d.protectors()) > 0 }

func distinct(all []protector) []protector {
	slices.SortFunc(all, func(a, b protector) int { return a.Order - b.Order })
	return slices.CompactFunc(all, func(a, b protector) bool { return a.Order == b.Order })
}

// releaseEnd returns when a release runs out, or the zero time if it does not.
func (d Demand) releaseEnd(release ledger.Exception) time.Time {
	end := release.Until
	for _, p := range d.protectors() {
		if p.releaseFor > 0 {
			end = times.Earliest(end, release.At.Add(p.releaseFor))
		}
	}
	return end
}

// Released reports whether the entry has a release that has not run out.
func (d Demand) Released(e ledger.Entry, now time.Time) bool {
	if !e.HasRelease() {
		return false
	}
	end := d.releaseEnd(e.Release)
	return end.IsZero() || now.Before(end)
}

// refusers returns the protectors that do not allow the actor.
func refusers(p *policy.Policy, actor authenticationv1.UserInfo, all []protector) []protector {
	return slices.DeleteFunc(slices.Clone(all), func(one protector) bool {
		allowed := one.allow.Include(actor) || p.Allow.Include(actor)
		return allowed && !one.unknown
	})
}

package planner

import (
	"fmt"
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
)

// findings is what Warn rules would have done, and the warnings that say so.
type findings struct {
	changes  []Change
	warnings []string
	// denied is whether the changes are the actor's own, which would have been denied.
	denied bool
}

// simulateWarnRules plans the request again with Warn rules enforced. It returns
// what they would have done that was not done anyway.
func simulateWarnRules(actual outcome) (f findings) {
	concerned := actual.before.sawWarn || actual.after.sawWarn
	if !concerned || actual.refused() {
		return f
	}
	r := actual.request
	r.enforceWarn, r.noRoom = true, false
	simulated := run(r)

	for _, v := range simulated.violations {
		if i := slices.IndexFunc(v.by, func(p protector) bool { return inWarnMode(r.policy, p.clause) }); i >= 0 {
			f.changes, f.denied = append(f.changes, v.attempted(v.by[i].clause)), true
			f.warnings = append(f.warnings, fmt.Sprintf("Warn mode: %s would deny this change to %s", v.by[i], v.edit))
		}
	}
	if f.denied {
		return f
	}
	done := actual.edits()
	paced, capped := simulated.due()
	for _, e := range slices.Concat(simulated.edits(), paced, capped, newlyUndeclared(simulated)) {
		doneAnyway := slices.ContainsFunc(done, func(d Edit) bool { return d.Action == e.Action && d.Taint == e.Taint })
		if inWarnMode(r.policy, e.By) && !doneAnyway {
			f.changes, f.warnings = append(f.changes, e.Change()), append(f.warnings, fmt.Sprintf("Warn mode: %s would %s", e.By, e))
		}
	}
	return f
}

func inWarnMode(p *policy.Policy, c policy.Clause) bool {
	switch c.Kind {
	case policy.KindRule:
		rule := p.Rules.Named(c.Name)
		return rule != nil && rule.Warn
	case policy.KindGuard:
		return p.Guards.Named(c.Name).Warn
	case policy.KindAuthoritative:
		return p.Authoritative.Warn
	default:
		return false
	}
}

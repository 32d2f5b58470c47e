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
func simulateWarnRules(r request, actual *outcome) (f findings) {
	concerned := actual.before.sawWarn || actual.after.sawWarn
	if !concerned || actual.judged.refused() {
		return f
	}
	r.enforceWarn = true
	simulated := run(r)

	for _, v := range simulated.judged.violations {
		if i := slices.IndexFunc(v.by, func(p protector) bool { return inWarnMode(r.policy, p.Clause) }); i >= 0 {
			f.changes = append(f.changes, v.attempted(v.by[i].Clause))
			f.denied = true
			f.warnings = append(f.warnings, fmt.Sprintf("Warn mode: %s would deny this change to %s", v.by[i], v.edit))
		}
	}
	if f.denied {
		return f
	}
	stored, brought := actual.before.state, marksOf(r.write.New)
	done := actual.moved.changes(stored, brought, actual.after.marks)
	would := append(simulated.moved.changes(stored, brought, simulated.after.marks), Changes(needsOf(simulated))...)
	if simulated.may.Record {
		would = append(would, newlyUndeclared(stored.marks, simulated.after, r.write.New, r.world.Pools)...)
	}
	for _, c := range would {
		doneAnyway := slices.ContainsFunc(done, func(d Change) bool {
			return d.Action == c.Action && d.Taint == c.Taint
		})
		if inWarnMode(r.policy, c.By) && !doneAnyway {
			f.changes = append(f.changes, c)
			f.warnings = append(f.warnings, fmt.Sprintf("Warn mode: %s would %s", c.By, c))
		}
	}
	return f
}

func inWarnMode(p *policy.Policy, c policy.Clause) bool {
	h := p.Header(c)
	return h != nil && h.Clause == c && h.Warn
}

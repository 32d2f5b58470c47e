package impact

import (
	"fmt"
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/replicas"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// linter gathers warnings, each with the nodes that it is about.
type linter map[string][]string

func (l linter) add(node, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l[text] = append(l[text], node)
}

func (l linter) plan(node string, plan planner.Plan) {
	for _, overlap := range plan.Overlaps {
		l.add(node, "%s", overlap)
	}
	for _, w := range plan.Waits {
		if w.Phase != planner.Drained {
			l.add(node, "%s", w)
		}
	}
	for _, c := range plan.Findings {
		l.add(node, "Warn mode: %q would %s", c.By.Name, c)
	}
}

// lines returns what has been gathered, in order.
func (l linter) lines() (all []string) {
	for _, text := range slices.Sorted(maps.Keys(l)) {
		all = append(all, fmt.Sprintf("%s (on %s)", text, plaintext.Some(l[text], 2)))
	}
	return all
}

// warnings returns those lines among the report's other warnings, the gravest first.
func (l linter) warnings(report *Report, own []string) []string {
	var all []string
	if report.Policy.Paused {
		all = append(all, "the policy is paused: until it is resumed, backfill only finishes new nodes and ends waits, timed taints and releases")
	}
	all = append(all, own...)
	for _, r := range report.Counts.Rules {
		if r.Frozen > 0 {
			all = append(all, replicas.FreezeText(r))
		}
	}
	var unlimited []string
	for _, name := range report.Policy.Unlimited() {
		unlimited = append(unlimited, fmt.Sprintf("%q has a when but no maxNodes, so one bad condition could taint all of its nodes", name))
	}
	return append([]string{}, slices.Concat(all, l.lines(), report.Counts.LedgerProblems, few(unlimited, 5))...)
}

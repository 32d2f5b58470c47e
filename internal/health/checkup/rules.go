package checkup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Hidden is what the replicas can read and the caller cannot, and the rules that only seem frozen for that.
type Hidden struct{ Objects, Rules []string }

func hiddenIn(s *state.State, view replicas.View) (h Hidden) {
	own := replicas.View{Workloads: s.Workloads.FailureTexts(), Failures: replicas.SourceFailures(s.Sources.Failures())}
	own.Failures = slices.DeleteFunc(own.Failures, func(f replicas.SourceFailure) bool {
		return view.Failure(f.Source) != nil
	})
	maps.DeleteFunc(own.Workloads, func(key, _ string) bool { return view.Workloads[key] != "" })
	for _, u := range unreadableBy(own) {
		h.Objects, h.Rules = append(h.Objects, u.name), append(h.Rules, s.Policy().Using(u.neededBy)...)
	}
	slices.Sort(h.Objects)
	return h
}

// count counts nodes as the replicas would. Where the caller cannot read something that they can, it takes the
// counts that the leader last published.
func (c *checker) count(
	s *state.State, o impact.Outlook, view replicas.View, report *replicas.Report,
) schedule.Summary {
	found := o.Counts
	if hidden := hiddenIn(s, view); report != nil && hidden.Objects != nil {
		c.warnf("you cannot read %s, so the counts are those that the leader last published",
			plaintext.Some(hidden.Objects, 3))
		found.Total, found.Rules = report.Counts, report.Rules
	}
	past := report.Past()
	for i, r := range found.Rules {
		found.Rules[i].Counts = r.Counts.WithZeros()
		found.Rules[i].Add(past[r.Name])
	}
	return found
}

// checkRules makes one problem of each cause, however many rules it stops.
func (c *checker) checkRules(p *policy.Policy, found schedule.Summary, view replicas.View, report *replicas.Report) {
	c.Nodes, c.Counts, c.Rules = found.Nodes, found.Total.WithZeros(), append([]schedule.RuleCounts{}, found.Rules...)
	fix := "fix the cause. The logs say more: " + c.logs()
	remedies, stopped := map[string]string{}, map[string][]string{}
	leader := ptr.Deref(report, replicas.Report{})
	for _, problem := range slices.Concat(found.LedgerProblems, leader.Problems, leader.Failures) {
		remedies[problem] = fix
	}
	causes := unreadableBy(view)
	for _, u := range causes {
		remedies[u.problem] = cmp.Or(u.remedy, fix)
	}
	for _, r := range c.Rules {
		if r.Counts[planner.Held] > 0 {
			c.problem(r.Causes[planner.Held], "see what it would do with taintkeeper plan"+
				policy.TeamFlag(p.TeamOf(r.Name))+", then narrow the rule or raise that limit")
		}
		if n := r.Counts[planner.Overdue]; n > 0 {
			c.problem(plaintext.Have(n, "node")+" passed a timeout: "+r.Causes[planner.Overdue],
				"see what the node lacks with taintkeeper explain NODE")
		}
		rule := p.Rules.Named(r.Name)
		switch i := slices.IndexFunc(causes, func(u unreadable) bool { return rule != nil && u.neededBy(rule) }); {
		case r.Counts[planner.Frozen] == 0:
		case i < 0:
			c.problem(r.Causes[planner.Frozen], "fix what it reads; until then its taints stay there")
		default:
			cause := causes[i].problem
			stopped[cause] = append(stopped[cause],
				fmt.Sprintf("so rule %q is frozen on %s", r.Name, plaintext.Count(r.Counts[planner.Frozen], "node")))
		}
		c.tell(r)
	}
	for _, problem := range slices.Sorted(maps.Keys(remedies)) {
		c.problem(problem, remedies[problem], stopped[problem]...)
	}
}

// tell says what a rule is doing, short of a problem.
func (c *checker) tell(r schedule.RuleCounts) {
	if progress := r.Progress(); progress != "" {
		c.Lines = append(c.Lines, progress)
	}
	if r.Counts[planner.Blocked] > r.Counts[planner.Overdue] {
		c.warnf("%s", r.Causes[planner.Blocked])
	}
	for _, state := range []planner.State{planner.Waiting, planner.Draining, planner.Warned} {
		n := r.Counts[state]
		if n > max(r.Counts[planner.Blocked], r.Counts[planner.Overdue]) && r.Causes[state] != "" {
			c.Lines = append(c.Lines, r.Causes[state])
		}
	}
}

// unreadable is something that the replicas cannot read.
// It matters to the next node, even if no rule needs it on one that is there now.
type unreadable struct {
	name, problem, remedy string
	neededBy              func(*policy.Rule) bool
}

func unreadableBy(view replicas.View) (all []unreadable) {
	for _, f := range view.Failures {
		u := unreadable{name: "source " + f.Source.Kind, problem: watches.DescribeSource(f.Source, f.Error)}
		u.neededBy = func(r *policy.Rule) bool { return r.Source != nil && *r.Source == f.Source }
		if f.Forbidden {
			u.remedy = "let the replicas read it, with the chart value rbac.sources or rbac.kubeconfigSecrets"
		}
		all = append(all, u)
	}
	for _, key := range slices.Sorted(maps.Keys(view.Workloads)) {
		u := unreadable{name: key, problem: "rules that need " + key + " keep waiting: " + view.Workloads[key]}
		u.neededBy = func(r *policy.Rule) bool {
			awaits := slices.Contains(r.Needs.DaemonSets, key) || key == watches.KeyCSINodes && r.Needs.CSINodes
			return awaits || key == watches.KeyDrain && r.Evicts()
		}
		all = append(all, u)
	}
	return all
}

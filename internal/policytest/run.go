package policytest

import (
	"context"
	"fmt"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Report is what "taintkeeper test -o json" prints.
type Report struct {
	Cases  []Result `json:"cases"`
	Failed int      `json:"failed"`
	// Unreached names the rules and guards that select no case's node.
	Unreached []string `json:"unreached"`
}

// Result is what came of one case.
type Result struct {
	Name string `json:"name"`
	// Position is FILE:LINE.
	Position string   `json:"place"`
	Failures []string `json:"failures"`
	// Notes tell of rules that were frozen.
	Notes []string `json:"notes,omitempty"`
}

// Run returns an error for mistakes in the cases, as opposed to cases that fail. own is taintkeeper's namespace.
func Run(ctx context.Context, p *policy.Policy, own string, files []userfiles.File) (*Report, error) {
	var errs yamldoc.Errors
	var cases []testCase
	for _, file := range files {
		cases = append(cases, read(file, &errs)...)
	}
	if err := errs.Err(); err != nil {
		return nil, err
	}
	report, reached := &Report{}, sets.New[string]()
	for _, c := range cases {
		result, matched := c.run(ctx, p, own)
		reached.Insert(matched...)
		report.Cases = append(report.Cases, result)
		report.Failed += min(len(result.Failures), 1)
	}
	report.Unreached = slices.DeleteFunc(p.Own().Names(), reached.Has)
	return report, errs.Err()
}

func (c testCase) run(ctx context.Context, p *policy.Policy, own string) (r Result, reached []string) {
	r = Result{Name: c.name, Position: c.at.FileAndLine(), Failures: []string{}}
	world := planner.World{Now: time.Now(), Sources: c.objects, Workloads: c.ready}
	kubelet := authenticationv1.UserInfo{Username: "system:node:" + c.node.Name, Groups: []string{"system:nodes"}}
	born := planner.Mutate(p, world, planner.Write{New: c.node, Actor: kubelet})
	node := born.Node.DeepCopy()
	node.UID = "test"
	if c.after != nil {
		node = forecast.After(ctx, p, world, node, *c.after)
		world.Now = world.Now.Add(*c.after)
	}
	for _, problem := range born.Problems {
		r.Notes = append(r.Notes, problem.String())
	}

	plan := planner.PlanNode(p, world, node)
	got := []string{}
	for _, t := range node.Spec.Taints {
		// A team's cases need not follow what others give its nodes.
		if grant := p.Teams[p.Team]; grant == nil || grant.GrantsKey(t.Key) ||
			slices.Contains(c.taints, taint.Text(t)) {
			got = append(got, taint.Text(t))
		}
	}
	if c.taints != nil && !sets.New(got...).Equal(sets.New(c.taints...)) {
		r.Failures = append(r.Failures, fmt.Sprintf("expected the taints %v, but the node has %v", c.taints, got))
	}
	for _, e := range c.edits {
		// A taint that is missing has been reported, and is then no mistake in the case.
		if failure := e.try(p, world, node, len(r.Failures) > 0); failure != "" {
			r.Failures = append(r.Failures, failure)
		}
	}
	for _, pod := range c.pods {
		if failure := pod.try(p, own, node, len(r.Failures) > 0); failure != "" {
			r.Failures = append(r.Failures, failure)
		}
	}
	if len(r.Failures) > 0 {
		if grant := p.Teams[p.Team]; grant != nil && !grant.Selects(c.node.Name, c.node.Labels) {
			r.Notes = append(r.Notes, fmt.Sprintf("the node is not one of those that team %q is granted", p.Team))
		}
		for _, f := range plan.Taints() {
			if f.Present && f.Rule != nil {
				r.Notes = append(r.Notes, fmt.Sprintf("%s is from %s", taint.Text(f.Taint), f.Rule.Clause))
			}
		}
	}
	for _, s := range plan.Selection() {
		waits := slices.ContainsFunc(plan.Statuses, func(status planner.Status) bool {
			return status.Rule == s.Clause && status.State == planner.Waiting
		})
		if s.Applies || waits {
			reached = append(reached, s.Clause.Name)
		}
	}
	return r, reached
}

// try makes the edit on the node as it registered, and says how the outcome is not the expected one.
func (e edit) try(p *policy.Policy, world planner.World, node *corev1.Node, failedAlready bool) string {
	edited, verb := node.DeepCopy(), "remove"
	if e.add {
		t, err := taint.Parse(e.taint)
		if err != nil {
			e.at.Errorf("%v", err)
			return ""
		}
		verb = "add"
		edited.Spec.Taints = append(
			slices.DeleteFunc(edited.Spec.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&t) }), t)
	} else {
		edited.Spec.Taints = slices.DeleteFunc(edited.Spec.Taints, func(t corev1.Taint) bool {
			return taint.Named(t, e.taint)
		})
	}
	if !e.add && len(edited.Spec.Taints) == len(node.Spec.Taints) {
		if !failedAlready {
			e.at.Errorf("the case removes %s, but node %s has no such taint", plaintext.Quote(e.taint), node.Name)
		}
		return ""
	}

	w := planner.Write{Old: node, New: edited, Actor: e.actor}
	m := planner.Mutate(p, world, w)
	w.New = m.Node
	denial := planner.Validate(p, world, w, m.NeedsSeal)
	// On a node that is still initializing, a forbidden removal is undone instead of denied.
	protected := planner.PlanNode(p, world, m.Node).Protection()
	undone := slices.ContainsFunc(m.Changes, func(c planner.Change) bool {
		return c.Action == planner.Restore && protected.Covers(c.Taint) || e.add && c.Reason == planner.KeptOff
	})
	allowed := denial == nil && !undone
	switch {
	case allowed == e.allowed:
		return ""
	case allowed:
		return fmt.Sprintf("expected that %s may not %s %s, but that is allowed", e.actor.Username, verb, e.taint)
	case undone:
		return fmt.Sprintf("expected that %s may %s %s, but that is undone", e.actor.Username, verb, e.taint)
	default:
		return fmt.Sprintf("expected that %s may %s %s, but: %s", e.actor.Username, verb, e.taint, denial.Message)
	}
}

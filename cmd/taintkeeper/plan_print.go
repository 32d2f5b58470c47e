package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fatih/color"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// namesShown is how many nodes or pods a line names. -o json has them all.
const namesShown = 8

// diffLine is one change that a rule makes to any number of nodes.
type diffLine struct {
	planner.Change
	held bool
	// after is how long the change takes to come, if it waits. It is as people read it.
	after string
}

// label is empty for a taint, so that taints come first.
func (l diffLine) label() string {
	if l.IsLabel() {
		return l.Text()
	}
	return ""
}

// printPlan is for somebody who may go on to make the edit with another tool.
func printPlan(out printer, r *impact.Report) {
	printImpact(out, r)
	printRisks(out, r)
	if len(r.ToConfirm) > 0 {
		out.linef("\"taintkeeper apply\" asks about that. With another tool, give the ConfigMap the annotation %s: %q",
			names.Confirm, r.Confirmation)
	}
}

func printRisks(out printer, r *impact.Report) {
	if len(r.ToConfirm) > 0 {
		out.stylef(color.FgYellow, "This edit needs confirming:")
	}
	for _, reason := range r.ToConfirm {
		out.stylef(color.FgYellow, "  %s", reason)
	}
}

func printImpact(out printer, f *impact.Report) {
	nodes := map[diffLine][]string{}
	for _, n := range f.Nodes {
		add := func(line diffLine) {
			line.Drains = false // The line is the same either way.
			nodes[line] = append(nodes[line], n.Name)
		}
		for i, c := range slices.Concat(n.Changes, n.HeldChanges) {
			add(diffLine{Change: c, held: i >= len(n.Changes)})
		}
		for _, l := range n.Later {
			add(diffLine{Change: l.Change, after: laterText(l)})
		}
	}
	retired := map[policy.Clause]bool{}
	for _, r := range f.Edited.Counts.Rules {
		retired[policy.Clause{Kind: r.Kind, Name: r.Name}] = r.Retired
	}
	lines := slices.SortedFunc(maps.Keys(nodes), func(a, b diffLine) int {
		return cmp.Or(cmp.Compare(a.By.Name, b.By.Name), cmp.Compare(a.By.Kind, b.By.Kind),
			cmp.Compare(a.label(), b.label()), cmp.Compare(a.Text(), b.Text()),
			cmp.Compare(a.Action, b.Action), cmp.Compare(a.PreviousText(), b.PreviousText()),
			cmp.Compare(a.after, b.after))
	})
	for i, line := range lines {
		if i == 0 || lines[i-1].By != line.By {
			heading := line.By.Name
			if retired[line.By] {
				heading += " (no longer in the policy)"
			}
			out.stylef(color.Bold, "%s", heading)
		}
		style, text := line.describe()
		text += aside(line.after)
		out.stylef(style, "  %s  on %s: %s",
			text, plaintext.Count(len(nodes[line]), "node"), plaintext.Some(nodes[line], namesShown))
	}
	if len(lines) > 0 {
		out.blank()
	}
	printRolls(out, f.Rolls)
	printSection(out, "Protection that would be weakened:", f.Weakened)
	if f.PodImpact != nil {
		printWorkloads(out, "Pods that would be evicted:", f.Evicted)
		printWorkloads(out, "Pods that would be evicted if their rule were not held:", f.HeldEvictions)
		printWorkloads(out, "Workloads whose next pods would be refused:", f.Refused)
		printSection(out, "Disruption budgets that would be broken:", f.Budgets)
		printSection(out, "Disruption budgets that would stop a drain:", f.Blocking)
		printSection(out, "DaemonSets that would be shut out:", f.DaemonSets)
		printWorkloads(out, "Workloads that could no longer be scheduled on any node:", f.Unschedulable)
	}
	out.warnings(slices.Concat(f.Evictions(), f.Warnings)...)
	if f.Current != "" && f.Current != f.Hash {
		out.linef("Policy %s, in place of %s", f.Hash, f.Current)
	} else {
		out.linef("Policy %s", orNone(f.Hash))
	}
	out.stylef(color.Bold, "%s", f.Summary())
}

func laterText(l impact.Later) string {
	return "in about " + duration.HumanDuration(time.Duration(l.AfterSeconds)*time.Second)
}

// rollShown is how many nodes of a roll's queue are named. -o json has them all.
const rollShown = 50

func printRolls(out printer, rolls []forecast.Roll) {
	for _, r := range rolls {
		if len(r.InProgress)+len(r.Next)+len(r.Queued) == 0 {
			continue
		}
		out.stylef(color.Bold, "Rule %q rolls through its nodes, %d at a time:", r.Rule, r.MaxUnavailable)
		for i, nodes := range [][]string{r.InProgress, r.Next, r.Queued} {
			if len(nodes) > 0 {
				out.linef("  %s: %s",
					[]string{"in progress", "now", "queued, in this order"}[i], plaintext.Some(nodes, rollShown))
			}
		}
		out.blank()
	}
}

func printSection[T fmt.Stringer](out printer, heading string, items []T) {
	if len(items) == 0 {
		return
	}
	out.stylef(color.Bold, "%s", heading)
	for _, item := range items {
		out.stylef(color.FgRed, "  %s", item)
	}
	out.blank()
}

func (l diffLine) describe() (color.Attribute, string) {
	what := l.Text()
	if l.IsLabel() {
		what = "label " + what
	}
	switch {
	case l.held:
		return color.FgMagenta, "! " + what + " (held)"
	case l.Action == planner.Remove:
		return color.FgRed, "- " + what
	case l.Action == planner.Update:
		return color.FgYellow, "~ " + what + " (was " + l.PreviousText() + ")"
	default:
		return color.FgGreen, "+ " + what
	}
}

func printWorkloads(out printer, heading string, workloads []impact.Workload) {
	if len(workloads) == 0 {
		return
	}
	out.stylef(color.Bold, "%s", heading)
	for _, w := range workloads {
		pods := make([]string, len(w.Pods))
		for i, pod := range w.Pods {
			pods[i] = pod.Name
			if pod.AfterSeconds > 0 {
				pods[i] += fmt.Sprintf(" (after %ds)", pod.AfterSeconds)
			}
			if pod.DoNotDisrupt != "" {
				pods[i] += " (asks not to be disrupted, and " + pod.DoNotDisrupt + ")"
			}
		}
		out.stylef(color.FgRed, "  %s %s: %s",
			w.Namespace, w.Owner, cmp.Or(plaintext.Some(pods, namesShown), "no pod now"))
		if w.Refusal != "" {
			out.linef("    %s", w.Refusal)
		}
	}
	out.blank()
}

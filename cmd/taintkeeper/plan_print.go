package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/fatih/color"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// namesShown is how many nodes or pods a line names. -o json has them all.
const namesShown = 8

// diffLine is one change that a rule makes to any number of nodes.
type diffLine struct {
	policy.Change
	held bool
}

func printForecast(out printer, f *forecast.Forecast) {
	nodes := map[diffLine][]string{}
	for _, n := range f.Nodes {
		for _, c := range n.Changes {
			nodes[diffLine{Change: c}] = append(nodes[diffLine{Change: c}], n.Name)
		}
		for _, c := range n.HeldChanges {
			nodes[diffLine{c, true}] = append(nodes[diffLine{c, true}], n.Name)
		}
	}
	current := map[string]bool{"gate": true}
	for _, name := range f.Survey.Policy.Names() {
		current[name] = true
	}
	lines := slices.SortedFunc(maps.Keys(nodes), func(a, b diffLine) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Label, b.Label), cmp.Compare(a.Taint, b.Taint),
			cmp.Compare(a.Action, b.Action), cmp.Compare(a.From, b.From))
	})
	for i, line := range lines {
		if i == 0 || lines[i-1].Rule != line.Rule {
			heading := line.Rule
			if !current[line.Rule] {
				heading += " (no longer in the policy)"
			}
			out.stylef(color.Bold, "%s", heading)
		}
		style, text := line.describe()
		out.stylef(style, "  %s  on %s: %s", text, plaintext.Count(len(nodes[line]), "node"), plaintext.Some(nodes[line], namesShown))
	}
	if len(lines) > 0 {
		out.blank()
	}
	if f.Impact != nil {
		printWorkloads(out, "Pods that would be evicted:", f.Evicted)
		printWorkloads(out, "Workloads that could no longer be scheduled on any node:", f.Unschedulable)
	}
	out.warnings(slices.Concat(f.Evictions(), f.Warnings))
	out.stylef(color.Bold, "%s", f.Summary())
}

func (l diffLine) describe() (color.Attribute, string) {
	what := l.Taint
	if l.Label != "" {
		what = "label " + l.Label
	}
	switch {
	case l.held:
		return color.FgMagenta, "! " + what + " (held)"
	case l.Action == policy.Remove:
		return color.FgRed, "- " + what
	case l.Action == policy.Update:
		return color.FgYellow, "~ " + what + " (was " + l.From + ")"
	default:
		return color.FgGreen, "+ " + what
	}
}

func printWorkloads(out printer, heading string, workloads []forecast.Workload) {
	if len(workloads) == 0 {
		return
	}
	out.stylef(color.Bold, "%s", heading)
	for _, w := range workloads {
		pods := make([]string, len(w.Pods))
		for i, pod := range w.Pods {
			if pods[i] = pod.Name; pod.AfterSeconds > 0 {
				pods[i] += fmt.Sprintf(" (after %ds)", pod.AfterSeconds)
			}
		}
		out.stylef(color.FgRed, "  %s %s: %s", w.Namespace, w.Owner, plaintext.Some(pods, namesShown))
	}
	out.blank()
}

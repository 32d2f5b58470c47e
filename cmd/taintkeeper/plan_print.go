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

// section is one list of a plan.
type section struct {
	// title is in our own words. A terminal leaves it out if the lines have headings of their own.
	title       string
	hasHeadings bool
	lines       []styledLine
}

type styledLine struct {
	style color.Attribute
	text  string
}

func (s *section) addf(style color.Attribute, format string, args ...any) {
	s.lines = append(s.lines, styledLine{style, fmt.Sprintf(format, args...)})
}

func listOf[T any](title string, style color.Attribute, items []T) section {
	s := section{title: title}
	for _, item := range items {
		s.addf(style, "%v", item)
	}
	return s
}

func (s section) print(out printer) {
	indent := ""
	if !s.hasHeadings && len(s.lines) > 0 {
		indent = "  "
		out.stylef(color.Bold, "%s:", s.title)
	}
	for _, line := range s.lines {
		out.stylef(line.style, "%s%s", indent, line.text)
	}
}

// printPlan is for somebody who may go on to make the edit with another tool.
func printPlan(out printer, r *impact.Report) {
	printImpact(out, r)
	printRisks(out, r)
	if len(r.ToConfirm) > 0 && !r.Confirmed {
		out.linef("The cluster would deny it as it is. \"taintkeeper apply\" asks about that. "+
			"With another tool, give the ConfigMap the annotation %s: %q", names.Confirm, r.Confirmation)
	}
}

func printRisks(out printer, r *impact.Report) {
	for _, s := range groundsOf(r) {
		s.print(out)
	}
}

func groundsOf(r *impact.Report) []section {
	risky := "This edit needs confirming"
	if r.Confirmed {
		risky = "The ConfigMap confirms this edit, which is risky"
	}
	return []section{
		listOf("The cluster would deny this edit, confirmed or not", color.FgRed, r.Refusals),
		listOf(risky, color.FgYellow, r.ToConfirm),
	}
}

func printImpact(out printer, r *impact.Report) {
	for _, s := range sectionsOf(r) {
		if len(s.lines) > 0 {
			s.print(out)
			out.blank()
		}
	}
	out.warnings(slices.Concat(r.Evictions(), r.Warnings)...)
	for _, line := range append(r.Apart(), hashesOf(r)) {
		out.linef("%s", line)
	}
	out.stylef(color.Bold, "%s", r.Summary())
}

func hashesOf(r *impact.Report) string {
	if r.Current != "" && r.Current != r.Hash {
		return fmt.Sprintf("Policy %s, in place of %s", r.Hash, r.Current)
	}
	return "Policy " + orNone(r.Hash)
}

// sectionsOf returns the lists that a plan has, empty ones too.
func sectionsOf(r *impact.Report) []section {
	all := []section{
		changesOf(r), rollsOf(r.Rolls), listOf("Protection that would be weakened", color.FgRed, r.Weakened),
	}
	if r.PodImpact == nil {
		return all
	}
	return append(all,
		workloadsOf("Pods that would be evicted", r.Evicted),
		workloadsOf("Pods that would be evicted if their rule were not held", r.HeldEvictions),
		workloadsOf("Workloads whose next pods would be refused", r.Refused),
		listOf("Disruption budgets that would be broken", color.FgRed, r.Budgets),
		listOf("Disruption budgets that would stop a drain", color.FgRed, r.Blocking),
		listOf("DaemonSets that would be shut out", color.FgRed, r.DaemonSets),
		workloadsOf("Workloads that could no longer be scheduled on any node", r.Unschedulable))
}

func diffOf(n impact.Node) (lines []diffLine) {
	for i, c := range slices.Concat(n.Changes, n.HeldChanges) {
		lines = append(lines, diffLine{Change: c, held: i >= len(n.Changes)})
	}
	for _, l := range n.Later {
		lines = append(lines, diffLine{Change: l.Change, after: laterText(l)})
	}
	return lines
}

func changesOf(r *impact.Report) section {
	nodes := map[diffLine][]string{}
	for _, n := range r.Nodes {
		for _, line := range diffOf(n) {
			line.Drains = false // The line is the same either way.
			nodes[line] = append(nodes[line], n.Name)
		}
	}
	retired := map[policy.Clause]bool{}
	for _, rule := range r.Edited.Counts.Rules {
		retired[policy.Clause{Kind: rule.Kind, Name: rule.Name}] = rule.Retired
	}
	lines := slices.SortedFunc(maps.Keys(nodes), func(a, b diffLine) int {
		return cmp.Or(cmp.Compare(a.By.Name, b.By.Name), cmp.Compare(a.By.Kind, b.By.Kind),
			cmp.Compare(a.label(), b.label()), cmp.Compare(a.Text(), b.Text()),
			cmp.Compare(a.Action, b.Action), cmp.Compare(a.PreviousText(), b.PreviousText()),
			cmp.Compare(a.after, b.after))
	})
	s := section{title: "Changes, by rule", hasHeadings: true}
	for i, line := range lines {
		if i == 0 || lines[i-1].By != line.By {
			heading := line.By.Name
			if retired[line.By] {
				heading += " (no longer in the policy)"
			}
			s.addf(color.Bold, "%s", heading)
		}
		style, text := line.describe()
		s.addf(style, "  %s%s  on %s: %s", text, aside(line.after),
			plaintext.Count(len(nodes[line]), "node"), plaintext.Some(nodes[line], namesShown))
	}
	return s
}

func laterText(l impact.Later) string {
	return "in about " + duration.HumanDuration(time.Duration(l.AfterSeconds)*time.Second)
}

// rollShown is how many nodes of a roll's queue are named. -o json has them all.
const rollShown = 50

func rollsOf(rolls []forecast.Roll) section {
	s := section{title: "Rolls", hasHeadings: true}
	for _, r := range rolls {
		if len(r.InProgress)+len(r.Next)+len(r.Queued) == 0 {
			continue
		}
		s.addf(color.Bold, "Rule %q rolls through its nodes, %d at a time:", r.Rule, r.MaxUnavailable)
		for i, nodes := range [][]string{r.InProgress, r.Next, r.Queued} {
			if len(nodes) > 0 {
				s.addf(color.Reset, "  %s: %s",
					[]string{"in progress", "now", "queued, in this order"}[i], plaintext.Some(nodes, rollShown))
			}
		}
	}
	return s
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

func workloadsOf(title string, workloads []impact.Workload) section {
	s := section{title: title}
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
		s.addf(color.FgRed, "%s %s: %s", w.Namespace, w.Owner, cmp.Or(plaintext.Some(pods, namesShown), "no pod now"))
		if w.Refusal != "" {
			s.addf(color.Reset, "  %s", w.Refusal)
		}
	}
	return s
}

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/explain"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func newNodesCommand(flags *clusterFlags) *cobra.Command {
	var selectorText string
	var o explain.ListOptions
	var output *format
	var states []string
	for _, s := range planner.States {
		states = append(states, string(s))
	}
	cmd := &cobra.Command{
		Use:   "nodes [NODE]...",
		Short: "List the nodes with their taints, and what is going on with each",
		Long: `The states are ` + strings.Join(states, ", ") + `.
It also names the pods on a node that do not tolerate its protected taints.
Rows are cut to fit 120 columns, and -o wide has the rest. -o name prints node/NAME, as kubectl does.`,
		Example: "  taintkeeper nodes --state released,timed\n  taintkeeper nodes " +
			"-l pool=gpu -o json\n  taintkeeper nodes --taint example.com/repair -o name",
		ValidArgsFunction: flags.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			for _, name := range args {
				o.Names = append(o.Names, strings.TrimPrefix(name, "node/"))
			}
			o.Selector, err = labels.Parse(selectorText)
			if err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			for _, s := range o.States {
				if !slices.Contains(states, s) {
					return fmt.Errorf("--state %q: %s", s, plaintext.Hint(s, states))
				}
			}
			if err := checkTaintNames("--taint", o.Taints); err != nil {
				return err
			}
			o.Pods = o.Pods && output.name != "name"
			s, err := flags.open(cmd)
			if err != nil {
				return err
			}
			list, err := explain.OfCluster(cmd.Context(), s, nil).List(cmd.Context(), o)
			if err != nil {
				return err
			}
			warn(cmd, list.Warnings...)
			switch output.name {
			case "json":
				return printJSON(cmd, list)
			case "name":
				for _, n := range list.Nodes {
					newPrinter(cmd.OutOrStdout()).linef("node/%s", n.Name)
				}
			default:
				printNodes(cmd, list.Nodes, output.name == "wide")
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&selectorText, "selector", "l", "", "Only the nodes with these labels")
	cmd.Flags().StringSliceVar(&o.States, "state", nil, "Only the nodes in one of these states")
	cmd.Flags().StringSliceVar(&o.Taints, "taint", nil,
		"Only the nodes that have one of these taints: KEY, KEY:EFFECT or KEY=VALUE:EFFECT")
	cmd.Flags().BoolVar(&o.Pods, "pods", true, "Look for pods that do not tolerate protected taints")
	completeFlag(cmd, "state", oneOf(states))
	output = addFormatFlag(cmd, "wide", "name")
	return cmd
}

// checkTaintNames refuses a value of --taint that could match no taint.
func checkTaintNames(what string, all []string) error {
	for _, text := range all {
		pair, effect, hasEffect := strings.Cut(text, ":")
		key, _, _ := strings.Cut(pair, "=")
		err := taint.CheckKey(key)
		if err == nil && hasEffect {
			_, err = taint.ParseEffect(effect)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
	return nil
}

// A table of nodes fits tableWidth. Taints keep at least leastTaints of it, and states at most mostStates.
const tableWidth, leastTaints, mostStates = 120, 24, 28

func printNodes(cmd *cobra.Command, nodes []explain.Row, wide bool) {
	if len(nodes) == 0 {
		newPrinter(cmd.ErrOrStderr()).linef("No node matches.")
		return
	}
	rows := [][]string{{"NODE", "TAINTS", "STATES", "AGE", "DETAILS"}}
	for _, n := range nodes {
		rows = append(rows, nodeRow(n, wide))
	}
	if !wide {
		fit(rows)
	}
	newPrinter(cmd.OutOrStdout()).table(rows)
}

// nodeRow puts first what needs somebody. Its age is that of the oldest state.
func nodeRow(n explain.Row, wide bool) []string {
	var details []string
	var since time.Time
	for _, s := range n.Details {
		text := briefly(s)
		if wide {
			text = statusText(s)
		}
		if s.Blocked || s.Overdue || s.By != "" {
			details = slices.Insert(details, 0, text)
		} else {
			details = append(details, text)
		}
		since = times.Earliest(since, s.Since)
	}
	if len(n.Intolerant) > 0 {
		details = append(details, "pods that do not tolerate its protected taints: "+plaintext.Some(n.Intolerant, 3))
	}
	row := []string{
		n.Name, cmp.Or(strings.Join(n.Taints, ","), "-"), cmp.Or(strings.Join(n.States, ","), "-"), "-",
		strings.Join(details, "; "),
	}
	if !since.IsZero() {
		row[3] = age(since)
	}
	return row
}

// briefly says who, until when and why if a user is behind a status, and otherwise the rule and the cause.
func briefly(s planner.Status) string {
	if s.By == "" {
		return strings.TrimPrefix(s.Rule.Name+": "+cmp.Or(s.Cause, s.Message), ": ")
	}
	text := "by " + s.By
	if !s.Until.IsZero() {
		text += ", " + timeLeft(s.Until)
	}
	return strings.TrimSuffix(text+": "+s.Reason, ": ")
}

// fit cuts the cells of nodes' rows to the width of the table. A name is never cut.
func fit(rows [][]string) {
	const name, taints, states, age, details = 0, 1, 2, 3, 4
	var width [5]int
	for _, row := range rows {
		for i, cell := range row {
			row[i] = plaintext.Line(cell)
			width[i] = max(width[i], utf8.RuneCountInString(row[i]))
		}
	}
	width[states] = min(width[states], mostStates)
	room := max(tableWidth-width[name]-width[states]-width[age]-2*details, 2*len("DETAILS"))
	width[taints] = min(width[taints], max(room-width[details], min(leastTaints, room/2)))
	width[details] = room - width[taints]
	for _, row := range rows {
		for i, cell := range row {
			if runes := []rune(cell); len(runes) > width[i] {
				row[i] = string(runes[:width[i]-3]) + "..."
			}
		}
	}
}

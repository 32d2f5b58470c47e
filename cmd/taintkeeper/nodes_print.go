package main

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/explain"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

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
	row := []string{n.Name, cmp.Or(strings.Join(n.Taints, ","), "-"), cmp.Or(strings.Join(n.States, ","), "-"), "-", strings.Join(details, "; ")}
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

package main

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/explain"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestRowsOfNodesFitUnlessTheyAreWide(t *testing.T) {
	long := strings.Repeat("é\x1b", 100)
	for _, name := range []string{"a", "ip-10-123-123-123.eu-central-1.compute.internal", strings.Repeat("n", 63)} {
		rows := []explain.Row{{
			Name: name, Taints: []string{"example.com/" + strings.Repeat("k", 63) + ":NoExecute"}, States: []string{"due", "waiting", "queued", "draining", "released"},
			Details: []planner.Status{{State: planner.Due, Message: long}, {State: planner.Released, By: "ann", Reason: "the end", Since: time.Now().Add(-90 * time.Minute)}},
		}}
		printed := func(wide bool) []string {
			var out strings.Builder
			cmd := &cobra.Command{}
			cmd.SetOut(&out)
			printNodes(cmd, rows, wide)
			return strings.Split(strings.TrimSpace(out.String()), "\n")
		}
		lines := printed(false)
		require.Len(t, lines, 2)
		assert.LessOrEqual(t, utf8.RuneCountInString(lines[1]), 120, lines[1])
		assert.Regexp(t, "^"+name+" .* 90m +by ann", lines[1])
		assert.Regexp(t, ":NoExecute .*the end", printed(true)[1])
	}
}

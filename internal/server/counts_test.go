package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestARuleHasASeriesOnlyWhileItHasANodeInThatState(t *testing.T) {
	var e countExporter
	counts := schedule.Counts{planner.Matched: 9, planner.Placed: 2, planner.Due: 0}
	e.export(schedule.Summary{Total: counts, Rules: []schedule.RuleCounts{{Name: "gpu", Counts: counts}}})
	assert.Equal(t, []string{"gpu in_progress 2"}, seriesOf(t, "taintkeeper_rule_nodes"))

	e.export(schedule.Summary{})
	assert.Empty(t, seriesOf(t, "taintkeeper_rule_nodes"))
	assert.Subset(t, seriesOf(t, "taintkeeper_nodes"), []string{"in_progress 0", "gated 0", "overdue 0"})
}

func seriesOf(t *testing.T, name string) (all []string) {
	families, err := ctrlmetrics.Registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var words []any
			for _, label := range m.GetLabel() {
				words = append(words, label.GetValue())
			}
			if family.GetName() == name {
				all = append(all, strings.TrimSpace(fmt.Sprintln(append(words, m.GetGauge().GetValue())...)))
			}
		}
	}
	return all
}

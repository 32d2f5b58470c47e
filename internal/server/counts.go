package server

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// countExporter keeps the metrics that count nodes. It is not safe for concurrent use.
type countExporter struct {
	// series holds the rule and the state of each one of metrics.RuleNodes.
	series sets.Set[[2]string]
}

// exportedStates are the values of the label "state". Matched nodes are left out, or every rule would have a series.
var exportedStates = slices.Concat(planner.States, []planner.State{
	planner.Overdue, planner.Blocked, planner.Warned, planner.Placed,
})

func stateLabel(state planner.State) string {
	if state == planner.Placed {
		return "in_progress"
	}
	return string(state)
}

func (e *countExporter) export(s schedule.Summary) {
	series := sets.New[[2]string]()
	metrics.Nodes.WithLabelValues("all").Set(float64(s.Nodes))
	for _, state := range exportedStates {
		label := stateLabel(state)
		metrics.Nodes.WithLabelValues(label).Set(float64(s.Total[state]))
		for _, r := range s.Rules {
			if n := r.Counts[state]; n > 0 {
				metrics.RuleNodes.WithLabelValues(r.Name, label).Set(float64(n))
				series.Insert([2]string{r.Name, label})
			}
		}
	}
	for ended := range e.series.Difference(series) {
		metrics.RuleNodes.DeleteLabelValues(ended[:]...)
	}
	e.series = series
}

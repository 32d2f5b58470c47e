package schedule

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestARollKeepsToItsLimitAndItsOrder(t *testing.T) {
	const closed = "fw:NoSchedule"
	rule := func(limit string) string {
		return "rules: [{name: r, nodeSelector: old, taints: '" + closed + "', minReady: 0s, maxUnavailable: " + limit + "}]"
	}
	w := newWorld(t, two, rule("2"))
	tainted := func() (names string) {
		w.run(time.Second)
		for _, name := range slices.Sorted(maps.Keys(w.nodes)) {
			if w.has(name, closed) {
				names += name
			}
		}
		return names
	}
	for _, name := range []string{"e", "d", "c", "b", "a", "f", "g"} {
		w.write(name, "old")
		w.run(10 * time.Millisecond)
	}
	require.Equal(t, "de", tainted(), "those that have waited longest are first")
	require.Zero(t, w.Progress(w.now).Waiting, "nobody waits for queued nodes")

	w.write("e")
	require.Equal(t, "cd", tainted())
	delete(w.nodes, "d")
	w.plan("d")
	require.Equal(t, "bc", tainted())
	counts := w.Progress(w.now).Rules[0]
	require.Equal(t, []int{1, 1, 2, 3}, []int{counts.Done, counts.Counts[planner.Skipped], counts.Counts[planner.Placed], counts.Counts[planner.Queued]})

	w.use(rule("1"))
	require.Equal(t, "bc", tainted(), "lowering it takes nothing back")
	w.write("b")
	require.Equal(t, "c", tainted())
	w.use(rule("99%"))
	require.Equal(t, "acf", tainted(), "that is 3 of the 4 that it selects")
	w.use(rule("9, maxNodes: 3"))
	require.Equal(t, "acf", tainted(), "a limit that is written out still holds it")
}

func TestARollCountsTheNodesThatAreUnavailable(t *testing.T) {
	const closed = "fw:NoSchedule"
	w := newWorld(t, two, "rules: []")
	for _, name := range []string{"a", "b", "c"} {
		w.write(name, "old")
	}
	w.nodes["b"].Spec.Unschedulable, w.nodes["c"].Status = true, readyIs(corev1.ConditionUnknown)
	w.use("rules: [{name: r, nodeSelector: old, taints: '" + closed + "', maxUnavailable: 1}]")
	tainted := func(after time.Duration) []bool {
		w.run(after)
		return []bool{w.has("a", closed), w.has("b", closed), w.has("c", closed)}
	}
	require.Equal(t, []bool{false, true, false}, tainted(time.Second), "those that are unavailable come first, but also within the limit")
	w.nodes["b"].Spec.Unschedulable = false
	w.write("b")
	require.Equal(t, []bool{false, false, false}, tainted(89*time.Second))
	require.Equal(t, []bool{false, false, true}, tainted(2*time.Second))
}

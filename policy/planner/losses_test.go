package planner_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// journalled checks what the journal keeps of the last write's own changes.
func (s *sim) journalled(want ...string) *sim {
	var got []string
	for _, c := range s.last.Changes {
		if c.Reason != "" {
			got = append(got, fmt.Sprintf("%s by %s: %s", c, c.By.Name, c.Reason))
		}
	}
	require.Equal(s.t, want, got)
	return s
}

func TestEveryLossAndReturnOfAProtectedTaintHasAReason(t *testing.T) {
	const lost, back = "remove taint " + gpu + " by gpu: protected", "add taint " + gpu + " by gpu: protected"
	born := func(t *testing.T) *sim { return newSim(t, protected).register(inPool).journalled() }
	run(t, map[string]func(*testing.T){
		"an edit, and its undoing": func(t *testing.T) {
			born(t).use(none).backfill().journalled(lost).use(protected).backfill().journalled(back)
		},
		"a new value": func(t *testing.T) {
			born(t).use(strings.Replace(protected, gpu, "gpu=x:NoSchedule", 1)).backfill().journalled("update taint gpu=x:NoSchedule by gpu: protected")
		},
		"a removal before backfill has seen to the edit": func(t *testing.T) { born(t).use(none).do(dev, drop(gpu)).journalled(lost) },
		"the end of the protection alone": func(t *testing.T) {
			born(t).use(plain).backfill().journalled("keep taint " + gpu + " by gpu: protected").use(none).backfill().journalled()
		},
		"a release has a record of its own": func(t *testing.T) { born(t).do(ops, drop(gpu)).journalled().do(ops, put(gpu)).journalled() },
		"a guarded taint that is put back": func(t *testing.T) {
			newSim(t, "guards: [{name: gpu, taints: gpu, allow: {groups: ops}}]").register(put(gpu)).do(ops, drop(gpu)).do(dev, put(gpu)).journalled(back)
		},
		"a removal that no webhook saw": func(t *testing.T) {
			s := born(t)
			s.node = changed(s.node, []change{drop(gpu)})
			require.Equal(t, "[remove taint "+gpu+"]", fmt.Sprint(planner.PlanNode(s.p, s.world(), s.node).Lost))
			s.backfill().journalled(back)
			require.Contains(t, fmt.Sprint(s.last.Notes), gpu+" was found removed")
			require.Empty(t, planner.PlanNode(s.p, s.world(), s.node).Lost)
		},
		"an adopted taint has one too": func(t *testing.T) {
			newSim(t, gpuRule("existing: Adopt")).register(inPool, put(gpu)).use(none).backfill().journalled("remove taint " + gpu + " by gpu: adopted")
		},
	})
}

package planner_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestUninstall(t *testing.T) {
	const text = `rules:
- {name: adds, nodeSelector: pool=gpu, taints: 'added:NoSchedule, changed=new:NoExecute', labels: {rack: r1}}
- {name: adopts, nodeSelector: pool=gpu, taints: 'adopted=new:NoSchedule, missing:NoSchedule', existing: Adopt}
- {name: once, nodeSelector: pool=gpu, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}
- {name: waits, nodeSelector: pool=gpu, taints: 'given:NoSchedule', until: {when: node.spec.unschedulable}}
- {name: brought, nodeSelector: pool=gpu, taints: 'brought:NoSchedule', until: {when: node.spec.unschedulable}}
`
	s := newSim(t, text).register(inPool, put("changed=old:NoExecute", "adopted=old:NoSchedule", "brought:NoSchedule")).
		do(dev, put("timed:NoSchedule"), asking("timed:NoSchedule", "1h"))
	put(pending)(s.node)
	after := func(last *policy.Policy, undo bool) ([]string, []string) {
		c, err := planner.Uninstall(last, s.world(), s.node, undo)
		require.NoError(t, err)
		var edits []string
		for _, e := range c.Changes {
			edits = append(edits, e.String())
		}
		return edits, c.Stranded
	}

	undone := []string{
		"remove taint added:NoSchedule", "update taint adopted=old:NoSchedule", "update taint changed=old:NoExecute", "remove taint given:NoSchedule",
		"remove taint missing:NoSchedule", "remove label rack=r1", "remove taint " + pending, "remove taint timed:NoSchedule",
	}
	edits, stranded := after(s.p, true)
	require.ElementsMatch(t, append(undone, "remove taint brought:NoSchedule"), edits)
	require.Empty(t, stranded)

	edits, stranded = after(policy.None(), true)
	require.ElementsMatch(t, undone, edits)
	require.Equal(t, []string{`the taints that rule "brought" was waiting to take off`}, stranded)

	edits, stranded = after(s.p, false)
	require.Equal(t, []string{"remove taint " + pending}, edits)
	require.Equal(t, []string{"taint brought:NoSchedule", "taint given:NoSchedule", "taint timed:NoSchedule"}, stranded)
}

package offline

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

func TestAnUntilIsPlannedFromSavedPods(t *testing.T) {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [
		{name: r, allNodes: true, taints: 'starting:NoSchedule', until: {daemonSets: sys/agent}}]}`)})
	require.NoError(t, err)
	text := `{"kind": "DaemonSet", "metadata": {"namespace": "sys", "name": "agent", "uid": "1"}}`
	for node, ready := range map[string]string{"ready": "True", "starting": "False"} {
		text += fmt.Sprintf(`
			{"kind": "Node", "metadata": {"name": %q}, "spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}
			{"kind": "Pod", "spec": {"nodeName": %[1]q}, "status": {"conditions": [{"type": "Ready", "status": %q}]}, "metadata": {
				"namespace": "sys", "name": %[1]q, "ownerReferences": [{"kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true}]}}`, node, ready)
	}
	dump, err := userfiles.ReadDump("-", strings.NewReader(text))
	require.NoError(t, err)

	report, err := Plan(t.Context(), impact.Edit{Policy: p}, dump, nil, "own")
	require.NoError(t, err)
	require.Len(t, report.Nodes, 1)
	assert.Equal(t, "ready", report.Nodes[0].Name)
	assert.Equal(t, []string{"starting:NoSchedule"}, report.Nodes[0].Remove)
	assert.Contains(t, report.Waits["starting"][0].Message, "waits for DaemonSet sys/agent")
}

func TestEitherPolicyMayReadTheStatus(t *testing.T) {
	parse := func(rules string) *policy.Policy {
		p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [" + rules + "]}")})
		require.NoError(t, err)
		return p
	}
	dump, err := userfiles.ReadDump("-", strings.NewReader(`{"kind": "Node", "metadata": {"name": "n"},
		"status": {"images": [{"names": ["app"]}], "nodeInfo": {"architecture": "arm64"}}}`))
	require.NoError(t, err)
	for _, when := range []string{"size(node.status.images) == 1", "node.status.nodeInfo.architecture == 'arm64'"} {
		reading := parse(`{name: r, allNodes: true, taints: 'a:NoSchedule', protected: true, when: "` + when + `"}`)

		added, err := Plan(t.Context(), impact.Edit{Policy: reading}, dump, nil, "own")
		require.NoError(t, err)
		require.Len(t, added.Nodes, 1, when)
		assert.Equal(t, []string{"a:NoSchedule"}, added.Nodes[0].Add)

		deleted, err := Plan(t.Context(), impact.Edit{Policy: parse(""), Current: reading}, dump, nil, "own")
		require.NoError(t, err)
		require.Len(t, deleted.Weakened, 1, when)
		assert.Equal(t, []string{"n"}, deleted.Weakened[0].Nodes)
	}
}

func TestAPlanNamesTheBudgetThatStopsADrainOrARoll(t *testing.T) {
	dump, err := userfiles.ReadDump("-", strings.NewReader(`
		{"kind": "Node", "metadata": {"name": "n"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
		{"kind": "Pod", "metadata": {"namespace": "shop", "name": "till"}, "spec": {"nodeName": "n"}}
		{"kind": "PodDisruptionBudget", "metadata": {"namespace": "shop", "name": "tills"}, "spec": {"selector": {}}}`))
	require.NoError(t, err)
	for fields, stops := range map[string]bool{
		"'e:NoExecute'": true, "'e:NoExecute', maxUnavailable: 1": true, "'e:NoExecute', when: 'true', for: 1m": true, "'e:NoExecute', drain: false": false,
	} {
		p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [{name: r, allNodes: true, taints: " + fields + "}]}")})
		require.NoError(t, err)
		report, err := Plan(t.Context(), impact.Edit{Policy: p}, dump, nil, "own")
		require.NoError(t, err)
		if stops {
			assert.Equal(t, "[budget shop/tills allows no disruption, so draining will stop at n] []", fmt.Sprint(report.Blocking, report.Budgets), fields)
		} else {
			assert.Equal(t, "[] [budget shop/tills allows 0, but NoExecute evicts 1 of its pods]", fmt.Sprint(report.Blocking, report.Budgets), fields)
		}
	}
}

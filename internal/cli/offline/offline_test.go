package offline

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/cli/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

func TestAnUntilIsPlannedFromSavedPods(t *testing.T) {
	p, err := policy.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [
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

	report, err := Plan(t.Context(), p, nil, dump, nil, "own")
	require.NoError(t, err)
	require.Len(t, report.Nodes, 1)
	assert.Equal(t, "ready", report.Nodes[0].Name)
	assert.Equal(t, []string{"starting:NoSchedule"}, report.Nodes[0].Remove)
	assert.Equal(t, []string{"DaemonSet sys/agent"}, report.Waits["starting"][0].For)
}

func TestEitherPolicyMayReadTheStatus(t *testing.T) {
	parse := func(rules string) *policy.Policy {
		p, err := policy.Parse(map[string][]byte{"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [" + rules + "]}")})
		require.NoError(t, err)
		return p
	}
	dump, err := userfiles.ReadDump("-", strings.NewReader(`{"kind": "Node", "metadata": {"name": "n"},
		"status": {"images": [{"names": ["app"]}], "nodeInfo": {"architecture": "arm64"}}}`))
	require.NoError(t, err)
	for _, when := range []string{"size(node.status.images) == 1", "node.status.nodeInfo.architecture == 'arm64'"} {
		reading := parse(`{name: r, allNodes: true, taints: 'a:NoSchedule', protected: true, when: "` + when + `"}`)

		added, err := Plan(t.Context(), reading, nil, dump, nil, "own")
		require.NoError(t, err)
		require.Len(t, added.Nodes, 1, when)
		assert.Equal(t, []string{"a:NoSchedule"}, added.Nodes[0].Add)

		deleted, err := Plan(t.Context(), parse(""), reading, dump, nil, "own")
		require.NoError(t, err)
		require.Len(t, deleted.Weakened, 1, when)
		assert.Equal(t, []string{"n"}, deleted.Weakened[0].Nodes)
	}
}

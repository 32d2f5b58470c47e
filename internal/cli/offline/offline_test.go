package offline

import (
	"fmt"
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
	dump, err := userfiles.ReadDump(userfiles.File{Name: "cluster.json", Data: []byte(text)})
	require.NoError(t, err)

	report, err := Plan(t.Context(), p, nil, dump, nil, "own")
	require.NoError(t, err)
	require.Len(t, report.Nodes, 1)
	assert.Equal(t, "ready", report.Nodes[0].Name)
	assert.Equal(t, []string{"starting:NoSchedule"}, report.Nodes[0].Remove)
	assert.Equal(t, []string{"DaemonSet sys/agent"}, report.Waits["starting"][0].For)
}

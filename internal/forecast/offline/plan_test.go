package offline

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

const fourNodes = `{kind: Node, metadata: {name: gpu-1, labels: {pool: gpu}}, spec: {taints: [{key: k, value: old, effect: NoSchedule}]}}
		{kind: Node, metadata: {name: gpu-2, labels: {pool: gpu}}}
		{kind: Node, metadata: {name: web-1, labels: {pool: web, kubernetes.io/os: linux}}}
		{kind: Node, metadata: {name: web-2, labels: {pool: web, kubernetes.io/os: linux}}}`

// planOf takes the objects one to a line.
func planOf(t *testing.T, fields, objects string) *impact.Report {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, " + fields + "}")})
	require.NoError(t, err)
	dump, err := userfiles.ReadDump("-", strings.NewReader(strings.ReplaceAll(objects, "\n\t\t", "\n---\n")))
	require.NoError(t, err)
	report, err := Plan(t.Context(), impact.Edit{Policy: p}, dump, nil, "own")
	require.NoError(t, err)
	return report
}

func onGPUs(fields string) string {
	return "rules: [{name: r, nodeSelector: pool=gpu, " + fields + "}]"
}

func TestAPlanInOneLine(t *testing.T) {
	for fields, want := range map[string]string{
		"taints: 'k=new:NoSchedule'":                    "2 of 4 nodes will change: 2 taints added, 1 taint removed",
		"labels: {fast: 'yes'}":                         "2 of 4 nodes will change: 2 labels changed",
		"taints: 'z:NoSchedule', maxNodes: 1":           "0 of 4 nodes will change: 2 taints held",
		"taints: 'z:NoSchedule', maxUnavailable: 1":     "1 of 4 nodes will change: 1 taint added, 1 node queued",
		"taints: 'z:NoSchedule', when: 'true', for: 1h": "0 of 4 nodes will change now, and 2 after a wait",
		"taints: 'z:NoSchedule', mode: Warn":            "0 of 4 nodes will change",
	} {
		ready := strings.ReplaceAll(fourNodes, "{kind: Node,", "{kind: Node, status: {conditions: [{type: Ready, status: 'True'}]},")
		assert.Equal(t, want, planOf(t, onGPUs(fields), ready).Summary(), fields)
	}
}

func TestAChangeOfValueIsARemovalAndAnAddition(t *testing.T) {
	report := planOf(t, onGPUs("taints: 'k=new:NoSchedule'"), fourNodes)
	require.Len(t, report.Nodes, 2)
	assert.Equal(t, [][]string{{"k=new:NoSchedule"}, {"k=old:NoSchedule"}}, [][]string{report.Nodes[0].Add, report.Nodes[0].Remove})
	report.Narrow(labels.SelectorFromSet(labels.Set{"pool": "web"}))
	assert.Empty(t, report.Nodes)
}

func TestAPlanSaysHowRoughlyNodesAreEvicted(t *testing.T) {
	for fields, want := range map[string]string{
		"maxEvictingNodes: 2":                            "are evicted within their budgets",
		"maxEvictingNodes: 2, drain: false":              "pods that do not tolerate it are evicted",
		"maxEvictingNodes: 2, drain: {}":                 "and then get NoExecute",
		"maxEvictingNodes: 2, drain: {onTimeout: Evict}": "past any budget",
		"maxEvictingNodes: 1":                            "more than its maxEvictingNodes (1)",
	} {
		lines := planOf(t, onGPUs("taints: 'e:NoExecute', "+fields), fourNodes).Evictions()
		require.Len(t, lines, 1, fields)
		assert.True(t, strings.HasSuffix(lines[0], want), "%s: %s", fields, lines[0])
	}
}

func TestWhatAPlanSaysOfPods(t *testing.T) {
	const objects = fourNodes + `
		{kind: Pod, metadata: {namespace: s, name: moves}, spec: {nodeName: gpu-2}}
		{kind: Pod, metadata: {namespace: s, name: tied}, spec: {nodeName: gpu-2, nodeSelector: {pool: gpu}}}
		{kind: Pod, metadata: {namespace: s, name: lingers}, spec: {nodeName: gpu-2, tolerations: [{key: e, effect: NoExecute, tolerationSeconds: 60}]}}
		{kind: Pod, metadata: {namespace: s, name: stays}, spec: {nodeName: gpu-2, tolerations: [{key: e}]}}
		{kind: Pod, metadata: {namespace: s, name: done}, spec: {nodeName: gpu-2}, status: {phase: Succeeded}}
		{kind: Pod, metadata: {namespace: s, name: elsewhere}, spec: {nodeName: web-1}}
		{kind: DaemonSet, metadata: {namespace: s, name: logs}}
		{kind: DaemonSet, metadata: {namespace: s, name: cni}, spec: {template: {spec: {tolerations: [{operator: Exists}]}}}}`
	named := func(all []impact.Workload) (names []string) {
		for _, w := range all {
			for _, pod := range w.Pods {
				names = append(names, strings.TrimSuffix(fmt.Sprint(pod.Name, " ", pod.AfterSeconds), " 0"))
			}
		}
		return names
	}
	report := planOf(t, onGPUs("taints: 'e:NoExecute', maxEvictingNodes: 2"), objects)
	assert.Equal(t, []string{"lingers 60", "moves", "tied"}, named(report.Evicted))
	assert.Equal(t, []string{"tied"}, named(report.Unschedulable))
	assert.Equal(t, "[DaemonSet s/logs is shut out of 1 node by e:NoExecute]", fmt.Sprint(report.DaemonSets), "gpu-1 keeps it off already")

	report = planOf(t, onGPUs("taints: 'e:NoExecute', maxEvictingNodes: 1"), objects)
	assert.Empty(t, report.Evicted)
	assert.Equal(t, []string{"lingers 60", "moves", "tied"}, named(report.HeldEvictions))

	report = planOf(t, onGPUs("taints: 'e:NoSchedule', toleratedBy: {namespaces: other}"), objects)
	assert.Equal(t, []string{"stays"}, named(report.Refused))
}

func TestWhatAPlanWarnsOf(t *testing.T) {
	for fields, want := range map[string]string{
		onGPUs("taints: 'z:NoSchedule'"):                                                 "",
		"paused: true, " + onGPUs("taints: 'z:NoSchedule'"):                              "the policy is paused",
		onGPUs("taints: 'z:NoSchedule', when: 'true'"):                                   `"r" has a when but no maxNodes`,
		onGPUs("taints: 'z:NoSchedule', until: {daemonSets: s/driver}"):                  `new nodes stay closed: rule "r" waits for DaemonSet s/driver`,
		"rules: [{name: typo, nodeSelector: pool=gup, taints: 'z:NoSchedule'}]":          `"typo" matches no node`,
		"rules: [{name: r, allNodes: true, taints: 'z:NoExecute', maxEvictingNodes: 4}]": "no node can take a new taintkeeper pod",
		"guards: [{name: g, allNodes: true, taints: k}]":                                 `guard "g" may lock its owner out of k:NoSchedule`,
		"teams: [{name: ml, namespace: ml, allNodes: true, keys: 'ml/*'}]":               `a policy of team "ml" in namespace ml is not previewed here`,
	} {
		warnings := planOf(t, fields, fourNodes+"\n\t\t{kind: DaemonSet, metadata: {namespace: s, name: driver}}").Warnings
		if want == "" {
			assert.Empty(t, warnings)
		} else {
			assert.Contains(t, strings.Join(warnings, "\n"), want)
		}
	}
}

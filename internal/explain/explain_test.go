package explain

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/forecast/offline"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func viewOf(t *testing.T, rules, objects string) *View {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [" + rules + "]}")})
	require.NoError(t, err)
	dump, err := userfiles.ReadDump("-", strings.NewReader(strings.ReplaceAll(objects, "\n\t\t", "\n---\n")))
	require.NoError(t, err)
	saved, err := offline.Cluster(p, nil, dump, nil, "own")
	require.NoError(t, err)
	return OfSaved(saved, p)
}

func explained(t *testing.T, v *View, node string) (x *Explanation, details []string) {
	x, err := v.Explain(t.Context(), node)
	require.NoError(t, err)
	for _, s := range x.Details {
		details = append(details, string(s.State)+": "+s.String())
	}
	return x, details
}

func TestEachRuleSaysWhyItDoesNotApplyAndWhatIsGoingOn(t *testing.T) {
	x, details := explained(t, viewOf(t, `
		{name: applies, nodeSelector: pool=gpu, taints: 'a=new:NoSchedule', protected: true, allow: {groups: ops}},
		{name: labels, nodeSelector: pool=web, taints: 'b:NoSchedule'},
		{name: names, nodeNames: other, taints: 'b:NoSchedule'},
		{name: when, allNodes: true, when: 'false', taints: 'b:NoSchedule'},
		{name: for, allNodes: true, when: 'true', for: 1h, taints: 'c:NoSchedule'},
		{name: trial, allNodes: true, mode: Warn, taints: 'd:NoSchedule'},
		{name: frozen, allNodes: true, when: "node.metadata.labels.zone == ''", taints: 'b:NoSchedule'}`,
		"{kind: Node, metadata: {name: m, labels: {pool: gpu}}, spec: {taints: [{key: a, value: old, effect: NoSchedule}]}}"), "m")

	reasons := map[string]string{}
	for _, r := range x.Rules {
		reasons[r.Name] = r.Reason
	}
	assert.Equal(t, map[string]string{
		"applies": "", "labels": "nodeSelector needs pool=web, and the node has pool=gpu", "names": "nodeNames does not match m", "trial": "in Warn mode, so it changes nothing",
		"when": "when is false", "for": "it has not held for as long as its for", "frozen": "frozen: when: no such key: zone",
	}, reasons)
	require.Len(t, x.Taints, 1)
	assert.Equal(t, []planner.Protector{{By: `rule "applies"`, Allowed: "group ops"}}, x.Taints[0].Protection)
	assert.Subset(t, details, []string{
		`due: rule "applies" will update taint a=new:NoSchedule`,
		`frozen: rule "frozen" is frozen: when: no such key: zone`,
		`warned: rule "trial" is in Warn mode, and would add taint d:NoSchedule`,
	})
	require.Len(t, x.Later, 1)
	assert.Equal(t, []any{"c:NoSchedule", int64(3600)}, []any{x.Later[0].Change.Text(), x.Later[0].AfterSeconds})
}

const threeNodes = `{kind: Node, metadata: {name: a, labels: {pool: gpu}}}
		{kind: Node, metadata: {name: b, labels: {pool: gpu}}}
		{kind: Node, metadata: {name: c}, spec: {unschedulable: true}}`

func TestATaintIsHeldOnlyIfNoRuleGivesIt(t *testing.T) {
	v := viewOf(t, "{name: wide, allNodes: true, taints: 'e:NoExecute'}, {name: one, nodeNames: a, taints: 'e:NoExecute'}", threeNodes)
	_, details := explained(t, v, "a")
	assert.Equal(t, []string{`due: rule "one" will add taint e:NoExecute`}, details)
	_, details = explained(t, v, "b")
	assert.Equal(t, []string{`held: rule "wide" is held: it would give NoExecute to 3 nodes, more than its maxEvictingNodes (1)`}, details)
}

func TestNodesAreListedByNameAndByState(t *testing.T) {
	v := viewOf(t, "{name: r, nodeSelector: pool=gpu, taints: 'k:NoSchedule'}", threeNodes)
	list, err := v.List(t.Context(), ListOptions{Selector: labels.Everything(), Names: []string{"b", "c"}, States: []string{"due"}})
	require.NoError(t, err)
	require.Len(t, list.Nodes, 1)
	assert.Equal(t, "b", list.Nodes[0].Name)
	_, err = v.List(t.Context(), ListOptions{Names: []string{"z"}})
	assert.ErrorContains(t, err, `there is no node "z"`)
}

func TestAPodIsExplainedOnTheNodesAsThePolicyWillLeaveThem(t *testing.T) {
	v := viewOf(t, "{name: r, nodeSelector: pool=gpu, taints: 'k:NoSchedule', labels: {fast: 'yes'}}", threeNodes+`
		{kind: Pod, metadata: {name: fast}, spec: {nodeSelector: {fast: 'yes'}}}
		{kind: Pod, metadata: {name: any}, spec: {tolerations: [{key: k}]}, status: {conditions: [{type: PodScheduled, message: Insufficient cpu}]}}`)
	x, err := v.ExplainPod(t.Context(), workloads.Pod, "default", "fast")
	require.NoError(t, err)
	assert.Equal(t, []Obstacle{{
		Rule: "r", Taint: "k:NoSchedule", Nodes: []string{"a", "b"},
		Toleration: &corev1.Toleration{Key: "k", Operator: corev1.TolerationOpEqual, Effect: corev1.TaintEffectNoSchedule},
	}}, x.Obstacles)

	x, err = v.ExplainPod(t.Context(), workloads.Pod, "default", "any")
	require.NoError(t, err)
	assert.Equal(t, []Obstacle{{Owner: "Kubernetes", Taint: "node.kubernetes.io/unschedulable:NoSchedule", Nodes: []string{"c"}}}, x.Obstacles, "nobody should tolerate a cordon")
	assert.Equal(t, []any{2, "Insufficient cpu"}, []any{x.Open, x.Scheduler})
}

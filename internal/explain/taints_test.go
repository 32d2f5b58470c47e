package explain

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// registered has the view's nodes register under its policy.
func registered(v *View) *View {
	nodes := forecast.Snapshot{}
	v.World.Now = noon
	for node := range forecast.Each(context.Background(), v.Nodes, v.policy) {
		nodes[node.Name] = planner.Mutate(v.policy, v.World, planner.Write{New: node, Actor: authenticationv1.UserInfo{Username: "kubelet"}}).Node
	}
	v.Nodes = nodes
	return v
}

func TestEachTaintSaysWhatBecomesOfIt(t *testing.T) {
	const node = "{kind: Node, metadata: {name: m}, spec: {taints: [{key: k, value: old, effect: NoSchedule}]}}"
	for fields, want := range map[string]string{
		"taints: 'k=new:NoSchedule'":                  "k=new:NoSchedule [it was there first, and k=old:NoSchedule comes back when the rule ends]",
		"taints: 'k=new:NoSchedule', existing: Adopt": "k=new:NoSchedule [it was adopted, and goes when the rule ends]",
		"taints: 'k=new:NoSchedule', existing: Keep":  "k=old:NoSchedule [it was there first, and stays when the rule ends]",
		"absent: k":                  `k=old:NoSchedule [rule "r" keeps it off, and it comes back when that rule ends]`,
		"absent: k, existing: Adopt": `k=old:NoSchedule [rule "r" keeps it off, and it stays off when that rule ends]`,
		"taints: 'z:NoSchedule', until: {when: 'false'}":            "z:NoSchedule [it comes off when its rule's until holds]",
		"taints: 'z:NoSchedule', toleratedBy: {namespaces: [a, b]}": "z:NoSchedule [only pods of namespaces a, b may tolerate it]",
	} {
		v := registered(viewOf(t, "{name: r, allNodes: true, "+fields+"}", node))
		if nodes, _ := v.Nodes.(forecast.Snapshot); fields[0] == 'a' { // Only backfill takes a taint off.
			nodes["m"] = planner.PlanNode(v.policy, v.World, nodes["m"]).Node()
		}
		x, _ := explained(t, v, "m")
		last := x.Taints[len(x.Taints)-1]
		assert.Equal(t, want, fmt.Sprint(last.Taint, " ", last.Notes), fields)
	}
}

func TestATaintOfAnothersNamesItsOwnerAndOneOfOursHowItCame(t *testing.T) {
	x, _ := explained(t, registered(viewOf(t, "{name: r, allNodes: true, taints: 'ours:NoSchedule', description: Ask ops}",
		"{kind: Node, metadata: {name: m}, spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}}")), "m")
	require.Len(t, x.Taints, 2)
	theirs, ours := x.Taints[0], x.Taints[1]
	assert.Equal(t, []any{"", "Kubernetes", (*Cause)(nil)}, []any{theirs.Rule, theirs.Owner, theirs.Given})
	assert.Equal(t, []string{"r", "Ask ops"}, []string{ours.Rule, ours.Description})
	assert.Equal(t, []string{"on the node since 2030-01-01T12:00:00Z, when kubelet registered the node"}, ours.Given.Lines())
}

func TestTheEditBehindATaintIsTheFirstOfThoseInARowThatHaveIt(t *testing.T) {
	const with, without = "{name: r%d, allNodes: true, taints: 'k:NoSchedule'}", "{name: r%d, allNodes: true, taints: 'other:NoSchedule'}"
	const lost = ""
	for name, c := range map[string]struct {
		// history has the latest edit first. The taint was given under the one at 1.
		history []string
		want    int
	}{
		"the edit that was in force": {[]string{with, with, without, with}, 1},
		"an earlier one":             {[]string{without, with, with, with, without}, 3},
		"the first policy":           {[]string{with, with, with}, 2},
		"a text that is lost":        {[]string{with, with, lost, without}, -1},
		"a history that is full":     {slices.Repeat([]string{with}, revisions.HistorySize), -1},
	} {
		history := &revisions.History{Texts: map[string]policy.Text{}}
		for i, rule := range c.history {
			hash := fmt.Sprint(i)
			history.Policies = append(history.Policies, revisions.Entry{Hash: hash, Time: noon.Add(-time.Duration(i) * time.Hour)})
			if rule != lost {
				history.Texts[hash] = policy.Text{Data: map[string]string{"p.yaml": "{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [" + fmt.Sprintf(rule, i) + "]}"}}
			}
		}
		f := &editFinder{history: history, current: policy.None(), policies: map[string]*policy.Policy{}, node: &corev1.Node{}}
		if found := f.find("k:NoSchedule", &Cause{At: noon, Policy: "1"}); c.want < 0 {
			assert.Nil(t, found, name)
		} else {
			assert.Equal(t, &history.Policies[c.want], found, name)
		}
	}
}

func TestOnlyRunningPodsAreListedForNotToleratingAProtectedTaint(t *testing.T) {
	v := registered(viewOf(t, "{name: r, nodeNames: a, taints: 'k:NoSchedule', protected: true}, {name: open, nodeNames: b, taints: 'o:NoSchedule'}", threeNodes+`
		{kind: Pod, metadata: {namespace: shop, name: stray}, spec: {nodeName: a}}
		{kind: Pod, metadata: {namespace: shop, name: tolerant}, spec: {nodeName: a, tolerations: [{key: k}]}}
		{kind: Pod, metadata: {namespace: shop, name: done}, spec: {nodeName: a}, status: {phase: Succeeded}}
		{kind: Pod, metadata: {namespace: shop, name: unprotected}, spec: {nodeName: b}}`))
	list, err := v.List(t.Context(), ListOptions{Selector: labels.Everything(), Taints: []string{"k", "o"}, Pods: true})
	require.NoError(t, err)
	require.Len(t, list.Nodes, 2)
	assert.Equal(t, [][]string{{"shop/stray"}, nil}, [][]string{list.Nodes[0].Intolerant, list.Nodes[1].Intolerant})
}

func TestNoTolerationIsOfferedThatWouldBeRefusedOrWouldDefeatAWait(t *testing.T) {
	v := registered(viewOf(t, `{name: pci, nodeNames: a, taints: 'pci:NoSchedule', toleratedBy: {namespaces: payment}},
		{name: agents, nodeNames: b, taints: 'starting:NoSchedule', until: {when: 'false'}}`, threeNodes+`
		{kind: DaemonSet, metadata: {namespace: shop, name: logs}}`))
	i := slices.IndexFunc(workloads.Controllers, func(k *workloads.Kind) bool { return k.Name == "DaemonSet" })
	x, err := v.ExplainPod(t.Context(), workloads.Controllers[i], "shop", "logs")
	require.NoError(t, err)
	assert.Equal(t, []int{3, 1}, []int{x.Selected, x.Open}, "a DaemonSet tolerates a cordon")
	require.Len(t, x.Obstacles, 2)
	assert.Equal(t, Obstacle{Rule: "agents", Taint: "starting:NoSchedule", Nodes: []string{"b"}}, x.Obstacles[0])
	assert.Contains(t, x.Obstacles[1].Refusal, "pci")

	_, err = v.ExplainPod(t.Context(), workloads.Pod, "shop", "logs")
	assert.EqualError(t, err, `there is no Pod "logs" in namespace "shop"`)
}

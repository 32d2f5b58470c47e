package impact

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func review(t *testing.T, rules, spec string, nodes ...labels.Set) string {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + rules)})
	require.NoError(t, err)
	all := forecast.Snapshot{}
	for i, set := range nodes {
		all[fmt.Sprint("n", i)] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i), Labels: set},
			Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{Architecture: "arm64"}}}
	}
	r := Cluster{World: planner.World{Now: time.Now(), Workloads: noAgents{}}, Nodes: all}
	if spec != "" {
		r.Pools = make(watches.PoolList, 1)
		require.NoError(t, yaml.UnmarshalStrict([]byte("{metadata: {name: p}, spec: {template: {metadata: {labels: {team: a}}, spec: "+spec+"}}}"), &r.Pools[0]))
	}
	return strings.Join(append(r.Outlook(t.Context(), p).Autoscalers(t.Context()), p.Warnings()...), "\n")
}

const (
	lasting   = "rules: [{name: r, nodeSelector: team=a, taints: 'k=true:NoSchedule'}]"
	startup   = "rules: [{name: r, nodeSelector: team=a, taints: 'k:NoSchedule', until: {csiDrivers: [ebs]}}]"
	condition = "rules: [{name: r, nodeSelector: team=a, taints: 'k:NoSchedule', when: 'size(node.status.conditions) > 9'}]"
	roll      = "rules: [{name: r, nodeSelector: team=a, taints: 'k:NoExecute', maxUnavailable: 1}]"
	declared  = "[{key: k, value: 'true', effect: NoSchedule}]"
)

func TestAPoolIsComparedWithTheNodesThatItWouldMake(t *testing.T) {
	const spot = "rules: [{name: r, nodeSelector: type=spot, taints: 'k:NoSchedule'}]"
	for _, c := range []struct{ rules, spec, want string }{
		{lasting, "{}", `add to spec.template.spec.taints: - {key: "k", value: "true", effect: NoSchedule}`},
		{lasting, "{taints: " + declared + "}", ""},
		{lasting, "{taints: [{key: k, effect: NoSchedule}]}", "change its value in spec.template.spec.taints"},
		{lasting, "{startupTaints: " + declared + "}", "move it to spec.template.spec.taints"},
		{"mode: Warn\n" + lasting, "{}", ""},
		{strings.Replace(lasting, "No", "PreferNo", 1), "{}", ""},
		{startup, "{}", `add to spec.template.spec.startupTaints: - {key: "k", effect: NoSchedule}`},
		{startup, "{startupTaints: " + declared + "}", ""},
		{strings.Replace(startup, "k:", "readiness.k8s.io/k:", 1), "{}", "unless Karpenter is v1.13 or later, add to"},
		{condition, "{}", ""},
		{roll, "{}", ""},
		{spot, "{requirements: [{key: type, operator: In, values: [spot]}]}", "; add to spec"},
		{spot, "{requirements: [{key: type, operator: In, values: [on-demand, spot]}]}", "only some of its nodes"},
		{spot, "{requirements: [{key: type, operator: NotIn, values: [spot]}]}", ""},
		{strings.Replace(condition, "> 9", "< 9", 1), "{}", `add to spec.template.spec.startupTaints: - {key: "k", effect: NoSchedule}`},
		{strings.Replace(condition, "> 9", "< 9", 1), "{startupTaints: " + declared + "}", ""},
	} {
		got := review(t, c.rules, c.spec)
		assert.Contains(t, got, c.want, c)
		assert.Equal(t, c.want == "", got == "", "%v: %s", c, got)
	}
	member := labels.Set{taint.KarpenterPoolLabel: "p", "type": "spot"}
	assert.Contains(t, review(t, spot, "{}", member), "; add to spec")
	assert.Empty(t, review(t, "rules: [{name: r, nodeNames: n0, taints: 'k:NoSchedule'}]", "{}", member), "the next node has another name")
	assert.Contains(t, review(t, "rules: [{name: r, nodeNames: 'n*', taints: 'k:NoSchedule'}]", "{}", member), "; add to spec")
	assert.Contains(t, review(t, strings.Replace(condition, "size(node.status.conditions) > 9", `node.status.nodeInfo.architecture == "arm64"`, 1),
		"{}", labels.Merge(member, labels.Set{"team": "a"})), "; add to spec")
}

func TestEachKindOfRuleHasItsFlagOrTag(t *testing.T) {
	node := labels.Set{"team": "a", "eks.amazonaws.com/nodegroup": "shop"}
	for rules, want := range map[string]string{
		lasting:   "the tag k8s.io/cluster-autoscaler/node-template/taint/k = true:NoSchedule",
		startup:   `--startup-taint=k for rule "r" (in group shop)`,
		condition: "--status-taint=k ",
		roll:      "--status-taint=k ",
		strings.Replace(lasting, "k=", "startup-taint.cluster-autoscaler.kubernetes.io/k=", 1): "its nodes count as unready",
	} {
		got := review(t, rules, "", node)
		assert.Contains(t, got, want)
		assert.NotContains(t, got, "\n")
	}
	assert.Empty(t, review(t, strings.Replace(startup, "k:", "startup-taint.cluster-autoscaler.kubernetes.io/k:", 1), "", node))
	assert.Contains(t, review(t, startup, "", labels.Set{"team": "a", "cloud.google.com/gke-nodepool": "shop"}), "GKE's autoscaler has no taint flags")
	assert.Contains(t, review(t, startup, "", labels.Set{"team": "a", "kubernetes.azure.com/agentpool": "shop"}),
		`AKS's autoscaler has no taint flags, so rule "r" needs a key under startup-taint.cluster-autoscaler.kubernetes.io/`)
	assert.Empty(t, review(t, startup, "", labels.Set{"team": "a"}), "nothing says that it is scaled")
}

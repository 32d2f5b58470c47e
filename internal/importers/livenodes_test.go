package importers

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// pool returns six nodes. The first is five minutes old, and the others a day.
func pool() map[string]*corev1.Node {
	nodes := map[string]*corev1.Node{}
	for i := range 6 {
		name, age := fmt.Sprint("n", i), min(time.Duration(i), 1)*24*time.Hour+5*time.Minute
		nodes[name] = &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": "etl"}, CreationTimestamp: metav1.NewTime(now.Add(-age))},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: "True", LastHeartbeatTime: metav1.NewTime(now)}}},
		}
	}
	return nodes
}

func imported(t *testing.T, text, onNodes string) string {
	one, err := taint.Parse(text + ":NoSchedule")
	require.NoError(t, err)
	nodes := pool()
	for _, digit := range onNodes {
		nodes["n"+string(digit)].Spec.Taints = []corev1.Taint{one}
	}
	out, err := Nodes(nodes, AllNodes, nil).YAML()
	require.NoError(t, err)
	return string(out)
}

func TestOtherSystemsKeepTheirTaints(t *testing.T) {
	for _, key := range []string{
		"s3.csi.aws.com/agent-not-ready", "eks.amazonaws.com/nodegroup", "remediator.kubernetes.azure.com/unschedulable",
		"sandbox.gke.io/runtime", "skyhook.nvidia.com", "node-role.kubernetes.io/control-plane",
		"drbd.linbit.com/lost-quorum", "offline.vxflexos.storage.dell.com/node", "virtual-kubelet.io/provider", "CriticalAddonsOnly",
		"offline.powerstore.storage.dell.com", "virtual-node.liqo.io/not-allowed",
	} {
		assert.Regexp(t, `(?s)^# Left to .*rules: \[\]`, imported(t, key, "012345"), key)
	}
	for _, key := range []string{"node-role.kubernetes.io/infra", "notgke.io/x", "notstorage.dell.com", "kubernetes.io/arch"} {
		assert.Regexp(t, `(?s)^apiVersion.*nodeSelector: pool=etl\n  taints:\n  - `+key, imported(t, key, "012345"))
	}
}

func TestANodeThatLacksItsPoolsTaintIsNamed(t *testing.T) {
	out := imported(t, "etl", "01245")
	require.Contains(t, out, "only 5 of the 6 nodes with pool=etl have it; it is missing on n3\n")
	require.NotContains(t, out, "Warn")
}

func TestAPoolThatNearlyAllHasATaintGetsItsRule(t *testing.T) {
	for hostLabel, want := range map[string]Selection{
		corev1.LabelHostname: {NodeSelector: "pool=etl,kubernetes.io/hostname notin (host-7)"},
		"other":              {NodeSelector: "pool=etl", When: "!(node.metadata.name in ['n7'])"},
	} {
		nodes := map[string]*corev1.Node{"alone": {Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: "etl", Effect: "NoSchedule"}}}}}
		for i := range 75 {
			node := nodes["alone"].DeepCopy()
			node.Labels = map[string]string{"pool": "etl", hostLabel: fmt.Sprint("host-", i)}
			nodes[fmt.Sprint("n", i)] = node
		}
		nodes["n7"].Spec.Taints = nil
		d := Nodes(nodes, AllNodes, nil)
		require.Len(t, d.Rules, 2)
		assert.ElementsMatch(t, []Selection{want, {NodeNames: List{"alone"}}}, []Selection{d.Rules[0].Selection, d.Rules[1].Selection})
		out, err := d.YAML()
		require.NoError(t, err)
		assert.Contains(t, string(out), `74 of the 75 nodes with pool=etl have etl:NoSchedule, so its rule is for that pool but leaves out n7; with only "nodeSelector: pool=etl"`)
	}
}

func TestALabelThatOtherPoolsShareIsNotTakenForThePool(t *testing.T) {
	selection := func(gpuLabel string) Selection {
		nodes := map[string]*corev1.Node{}
		for i := range 78 {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"node-role.kubernetes.io/worker": ""}}}
			if nodes[fmt.Sprint("n", i)] = node; i >= 75 {
				node.Labels["pool"] = "web"
			} else if node.Labels[gpuLabel] = "gpu"; i > 0 {
				node.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: "NoSchedule"}}
			}
		}
		return Nodes(nodes, AllNodes, nil).Rules[0].Selection
	}
	assert.Equal(t, "pool=gpu", selection("pool").NodeSelector)
	assert.Len(t, selection("other").NodeNames, 74, "a new node of pool web must not get the taint")
}

func TestATaintThatLooksPassingIsNotEnforcedUnreviewed(t *testing.T) {
	for reason, out := range map[string]string{
		"only very new nodes have it": imported(t, "example.com/warm", "0"),
		"its name suggests that":      imported(t, "example.com/driver-not-ready", "3"),
		"its value is a time":         imported(t, "example.com/marked=1767607200", "3"),
	} {
		assert.Contains(t, out, "it may be temporary, since "+reason)
		assert.Contains(t, out, "\n  mode: Warn\n")
	}
}

func TestAnImportSaysWhichRunningNodesItMayChange(t *testing.T) {
	nodes := pool()
	for _, node := range nodes {
		node.Spec.Taints = []corev1.Taint{{Key: "etl", Effect: "NoSchedule"}}
	}
	require.Empty(t, Nodes(nodes, AllNodes, nil).Reach())
	require.Contains(t, Nodes(nodes, SomeNodes, nil).Reach()[0], "gives etl:NoSchedule to every node with pool=etl")

	for _, node := range nodes {
		node.Labels = nil
	}
	require.True(t, Nodes(nodes, AllNodes, nil).Rules[0].AllNodes)
	some := Nodes(nodes, SomeNodes, nil)
	require.Equal(t, Selection{NodeNames: List{"n0", "n1", "n2", "n3", "n4", "n5"}}, some.Rules[0].Selection)
	require.Empty(t, some.Reach())
}

func TestATaintThatTaintkeeperWillTakeOffIsNotMadePermanent(t *testing.T) {
	for entries, mode := range map[string]string{
		`"taints":{"k:NoSchedule":{"timer":{"by":"ann","at":"2030-01-01T00:00:00Z","until":"2030-01-01T02:00:00Z"}}}`:  "Warn",
		`"taints":{"k:NoSchedule":{"rule":"r","origin":"added"}},"rules":{"f.roll":{"rule":"r","phase":"placed"}}`:     "Warn",
		`"taints":{"k:NoSchedule":{"rule":"r","origin":"added"}},"rules":{"f.roll":{"rule":"other","phase":"placed"}}`: "",
		`"taints":{"k:NoSchedule":{"timer":{"by":"ann","at":"2030-01-01T00:00:00Z","reason":"for good"}}}`:             "",
	} {
		nodes := pool()
		node := nodes["n3"]
		node.UID, node.Spec.Taints = "uid", []corev1.Taint{{Key: "k", Effect: "NoSchedule"}}
		node.Annotations = map[string]string{"taintkeeper.io/ledger": `{"version":2,"node":"uid","revision":1,` + entries + "}"}
		assert.EqualValues(t, mode, Nodes(nodes, AllNodes, nil).Rules[0].Mode, entries)
	}
}

package explain

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestEachRuleSaysWhyItDoesNotApplyAndEachTaintWhatIsDue(t *testing.T) {
	p, err := policy.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [
		{name: applies, nodeSelector: pool=gpu, taints: 'a=new:NoSchedule', protected: true, allow: {groups: ops}},
		{name: labels, nodeSelector: pool=web, taints: 'b:NoSchedule'},
		{name: names, nodeNames: other, taints: 'b:NoSchedule'},
		{name: when, allNodes: true, when: 'false', taints: 'b:NoSchedule'},
		{name: for, allNodes: true, when: 'true', for: 1h, taints: 'b:NoSchedule'},
		{name: frozen, allNodes: true, when: "node.metadata.labels.zone == ''", taints: 'b:NoSchedule'}]}`)})
	require.NoError(t, err)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"pool": "gpu"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "a", Value: "old", Effect: corev1.TaintEffectNoSchedule}}},
	}
	x := OfNode(p, planner.World{Now: time.Now()}, node)

	reasons := map[string]string{}
	for _, r := range x.Rules {
		reasons[r.Name] = r.Reason
	}
	assert.Equal(t, map[string]string{
		"applies": "", "labels": "nodeSelector needs pool=web, and the node has pool=gpu", "names": "nodeNames does not match n",
		"when": "when is false", "for": "it has not held for as long as its for", "frozen": "frozen: when: no such key: zone",
	}, reasons)
	require.Len(t, x.Taints, 1)
	assert.Equal(t, []Protection{{By: `rule "applies"`, Allowed: "group ops"}}, x.Taints[0].Protection)
	due, err := json.Marshal(x.Taints[0].Due)
	require.NoError(t, err)
	assert.JSONEq(t, `{"taint": "a=new:NoSchedule", "action": "update", "rule": "applies", "from": "a=old:NoSchedule"}`, string(due))
}

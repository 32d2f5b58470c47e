package tolerations

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// test/integration shows that the API server's CEL agrees with the Judge.
func TestWhoMayTolerate(t *testing.T) {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [
		{name: 'the "pci" pool', allNodes: true, taints: 'pci=yes:NoSchedule', toleratedBy: {namespaces: ['pay-*'], namespaceSelector: team=pay}}]}`)})
	require.NoError(t, err)
	j := NewJudge(p, "own")
	require.NoError(t, j.AddNamespace(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "cards", Labels: map[string]string{"team": "pay"}}}))

	everything := corev1.Toleration{Operator: corev1.TolerationOpExists}
	for namespace, refused := range map[string]bool{"shop": true, "pay": true, "pay-eu": false, "cards": false, "own": false, "kube-system": false} {
		assert.Equal(t, refused, j.Broken(namespace, "", everything) != nil, namespace)
	}
	assert.Nil(t, j.Broken("shop", "", corev1.Toleration{Key: "pci", Value: "no"}))

	changes, ours := ParseRefusal("ValidatingAdmissionPolicy 'taintkeeper' with binding 'taintkeeper' denied request: in namespace shop, " + Refusal(*j.Broken("shop", "", everything)))
	require.True(t, ours)
	assert.Equal(t, "tolerate taint pci=yes:NoSchedule", changes[0].String())
	assert.Equal(t, `the "pci" pool`, changes[0].By.Name)
}

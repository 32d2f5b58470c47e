package taint

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestOwnersAreMatchedAtADot(t *testing.T) {
	for key, want := range map[string]string{
		"kubernetes.io/x": "Kubernetes", "a.b.x-k8s.io/x": "Kubernetes", "karpenter.sh/disrupted": "Karpenter", "CriticalAddonsOnly": "AKS, k3s or RKE2",
		"notkubernetes.io/x": "", "kubernetes.io.example.com/x": "", "example.com/a.k8s.io": "", "node.cilium.io/other": "",
	} {
		assert.Equal(t, want, Owner(key), key)
	}
	assert.True(t, Reserved("node.kubernetes.io/unreachable"))
	assert.False(t, Reserved("node.kubernetes.io/out-of-service"))
}

func TestPatterns(t *testing.T) {
	id := ID{Key: "a.example.com/bb", Effect: "NoExecute"}
	for text, want := range map[string]bool{
		"*": true, "*.com/*": true, "a.*b:no_execute": true, "a.example.com/bb:*": true, "*b*b": true,
		"*:NoSchedule": false, "a.example.com/b": false, "*b*b*b": false, "b*": false,
	} {
		pattern, err := ParsePattern(text)
		require.NoError(t, err)
		assert.Equal(t, want, pattern.Matches(id), text)
	}
	for _, text := range []string{"", "a=b", "a-", "a b*", "a:Never"} {
		_, err := ParsePattern(text)
		assert.Error(t, err, text)
	}
}

func TestClaims(t *testing.T) {
	for annotation, text := range map[string]string{
		"cluster.x-k8s.io/taints-from-machine":                     "x:NoExecute,a:NoSchedule",
		"nfd.node.kubernetes.io/taints":                            "a=b:NoSchedule",
		"talos.dev/owned-taints":                                   `["a"]`,
		"node.machine.sapcloud.io/last-applied-anno-labels-taints": `{"spec":{"taints":[{"key":"a","effect":"NoSchedule"}]}}`,
	} {
		assert.NotEmpty(t, Claimant(map[string]string{annotation: text}, ID{"a", "NoSchedule"}), annotation)
		assert.Empty(t, Claimant(map[string]string{annotation: text}, ID{"b", "NoSchedule"}), annotation)
		assert.Empty(t, Claimant(map[string]string{annotation: "{"}, ID{"a", "NoSchedule"}), annotation)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a=b:NoSchedule", ` a = "b" : NO_EXECUTE `, "a:NoSchedule-", "a==:", "x/y/z:NoSchedule", "a=\u00a0:PreferNoSchedule"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := Parse(text)
		if err != nil {
			return
		}
		require.Empty(t, append(validation.IsQualifiedName(parsed.Key), validation.IsValidLabelValue(parsed.Value)...))
		again, err := Parse(Text(parsed))
		require.NoError(t, err)
		require.Equal(t, parsed, again)
	})
}

package edit

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// run cleans three nodes, and answers each patch with what patched returns.
func run(ctx context.Context, patched func(stored *corev1.Node) (*corev1.Node, error)) (results []CleanupResult, err error) {
	node := func(name string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{names.Ledger: "x"}}}
	}
	client := fake.NewClientset(node("a"), node("b"), node("c"))
	client.PrependReactor("patch", "nodes", func(k8stesting.Action) (bool, runtime.Object, error) {
		reply, err := patched(node("any"))
		return true, reply, err
	})
	err = Cleanup(ctx, kube.Cluster{Interface: client}, CleanupOptions{Policy: policy.None()}, func(r CleanupResult) { results = append(results, r) })
	return results, err
}

func TestANodeThatKeepsItsLedgerIsNotReportedAsCleaned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results, err := run(t.Context(), func(stored *corev1.Node) (*corev1.Node, error) { return stored, nil })
		require.NoError(t, err)
		require.Len(t, results, 3)
		for _, r := range results {
			require.ErrorIs(t, r.Err, errUndone)
		}
	})
}

func TestAnInterruptReportsNoFurtherNode(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	patches := 0
	results, err := run(ctx, func(*corev1.Node) (*corev1.Node, error) {
		if patches++; patches == 2 {
			interrupt()
		}
		return &corev1.Node{}, ctx.Err()
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, []CleanupResult{{Node: "a"}}, results)
	require.Equal(t, 2, patches)
}

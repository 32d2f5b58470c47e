package impact

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// shop has a pod of two namespaces on each of 1,000 nodes, and a budget in one of them.
type shop struct {
	Objects
	lists int
}

func (*shop) Budgets(_ context.Context, use func(*policyv1.PodDisruptionBudget) error) error {
	return use(&policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "tills"}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
	})
}

func (s *shop) Pods(_ context.Context, namespace, node string, use func(*corev1.Pod) error) error {
	s.lists++
	for i := range 2000 {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: []string{"shop", "other"}[i%2]}, Spec: corev1.PodSpec{NodeName: fmt.Sprint("n", i/2)}}
		if (namespace == "" || namespace == pod.Namespace) && (node == "" || node == pod.Spec.NodeName) {
			if err := use(pod); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestABudgetIsCountedAlikeOnFewNodesAndOnMany(t *testing.T) {
	need := planner.Need{Change: planner.Change{Taint: corev1.Taint{Key: "e", Effect: corev1.TaintEffectNoExecute}}}
	course := func(string) ([]planner.Change, []eviction) {
		return nil, []eviction{{schedule.Request{Need: need}, planner.Due}}
	}
	for size, lists := range map[int]int{3: 3, 300: 1} {
		nodes, from := forecast.Snapshot{}, &shop{}
		for i := range size {
			name := fmt.Sprint("n", i)
			nodes[name] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		}
		broken, _, err := readBudgets(t.Context(), from, nodes, course)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("[budget shop/tills allows 0, but NoExecute evicts %d of its pods]", size), fmt.Sprint(broken))
		assert.Equal(t, lists, from.lists)
	}
}

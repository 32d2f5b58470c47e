package watches

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// NodePool is what is needed of Karpenter's.
type NodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Taints        []corev1.Taint                   `json:"taints"`
				StartupTaints []corev1.Taint                   `json:"startupTaints"`
				Requirements  []corev1.NodeSelectorRequirement `json:"requirements"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// PoolList is NodePools that are all known. It implements [planner.NodePools].
type PoolList []NodePool

// Of implements [planner.NodePools].
func (l PoolList) Of(node *corev1.Node) (planner.Pool, error) {
	for i := range l {
		if l[i].Name == node.Labels[taint.KarpenterPoolLabel] {
			spec := &l[i].Spec.Template.Spec
			return planner.Pool{Taints: spec.Taints, StartupTaints: spec.StartupTaints}, nil
		}
	}
	return planner.Pool{}, nil
}

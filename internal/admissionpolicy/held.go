package admissionpolicy

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// GateCovers returns the nodes that the gate's binding selects, for [planner.World]. It returns nil if there is no binding.
func GateCovers(ctx context.Context, cluster kube.Cluster) (labels.Selector, error) {
	binding, err := cluster.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, names.Gate, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	case binding.Spec.MatchResources == nil:
		return labels.Everything(), nil
	default:
		return metav1.LabelSelectorAsSelector(binding.Spec.MatchResources.ObjectSelector)
	}
}

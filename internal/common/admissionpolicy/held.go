package admissionpolicy

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Holds returns a test of whether the gate holds a stored node. The test is nil if the gate has no binding, and so holds none.
func Holds(ctx context.Context, cluster kube.Cluster, p *policy.Policy, world planner.World) (func(*corev1.Node) bool, error) {
	binding, err := cluster.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, names.Gate, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	covered := labels.Everything()
	if match := binding.Spec.MatchResources; match != nil {
		covered, err = metav1.LabelSelectorAsSelector(match.ObjectSelector)
		if err != nil {
			return nil, err
		}
	}
	return func(node *corev1.Node) bool {
		return planner.Gated(p, world, node) && covered.Matches(labels.Set(node.Labels))
	}, nil
}

package admissionpolicy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Settings are the chart's values for the admission policies. They are an annotation of the ClusterRole
// that lets the replicas write those policies, so a value and its permission change together.
type Settings struct {
	Birth       bool `json:"birth"`
	Gate        bool `json:"gate"`
	Tolerations bool `json:"tolerations"`

	GateTimeout  metav1.Duration `json:"gateTimeout"`
	ExemptGroups []string        `json:"exemptGroups"`

	// owner is the ClusterRole. Kubernetes deletes the admission policies when that is uninstalled.
	owner types.UID
}

// settingsIn takes nil for a ClusterRole that does not exist.
func settingsIn(role *rbacv1.ClusterRole) (*Settings, error) {
	const format = "ClusterRole %s has no valid annotation %s; install the chart of this release"
	s := &Settings{}
	if role == nil || json.Unmarshal([]byte(role.Annotations[names.AdmissionPolicies]), s) != nil {
		return nil, fmt.Errorf(format, names.App, names.AdmissionPolicies)
	}
	s.owner = role.UID
	return s, nil
}

// ReadSettings returns those of the installed chart.
func ReadSettings(ctx context.Context, cluster kube.Cluster) (*Settings, error) {
	role, err := cluster.RbacV1().ClusterRoles().Get(ctx, names.App, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return settingsIn(role)
}

// ErrNotEnforced is the problem of a policy that has toleratedBy, where the chart has turned that off.
var ErrNotEnforced = errors.New("toleratedBy is not enforced; set the chart value tolerationPolicy.enabled: true")

// NotEnforced reports whether a policy has toleratedBy, and the chart is known to have turned that off.
func NotEnforced(ctx context.Context, cluster kube.Cluster, p *policy.Policy) bool {
	if len(p.Restrictions()) == 0 {
		return false
	}
	settings, err := ReadSettings(ctx, cluster)
	return err == nil && !settings.Tolerations
}

// GateCovers returns the nodes that the gate's binding selects, for [planner.World].
// It returns nil if there is no binding.
func GateCovers(ctx context.Context, cluster kube.Cluster) (labels.Selector, error) {
	binding, err := cluster.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx,
		names.Gate, metav1.GetOptions{})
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

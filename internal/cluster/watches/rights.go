package watches

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	rbacvalidation "k8s.io/component-helpers/auth/rbac/validation"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// rightsPeriod is how often a replica asks whether it may evict.
const rightsPeriod = 3 * time.Second

var (
	errMayNotDrain = errors.New("taintkeeper may not evict pods; set the chart value rbac.drain: true")

	drainRights = []authorizationv1.ResourceAttributes{
		{Verb: "list", Resource: "pods"}, {Verb: "create", Resource: "pods", Subresource: "eviction"},
		{Verb: "list", Resource: "poddisruptionbudgets", Group: "policy"},
	}
	untilRights = []authorizationv1.ResourceAttributes{
		{Verb: "watch", Resource: "csinodes", Group: storagev1.GroupName},
	}
)

func (s *Workloads) may(ctx context.Context, rights []authorizationv1.ResourceAttributes) (bool, error) {
	for i := range rights {
		review := &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &rights[i]},
		}
		review, err := s.cluster.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			review, metav1.CreateOptions{})
		if err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}

// drainRight is the watch of whether the replica may evict. It keeps its last answer while the API server gives none.
type drainRight struct {
	workloads *Workloads
	answer    atomic.Pointer[bool]
}

func (d *drainRight) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
		defer cancel()
		allowed, err := d.workloads.may(ctx, drainRights)
		if err == nil && !ptr.Equal(d.answer.Swap(&allowed), &allowed) {
			d.workloads.changed("")
		}
	}, rightsPeriod)
}

func (d *drainRight) Err() error {
	switch allowed := d.answer.Load(); {
	case allowed == nil:
		return kube.ErrUnread
	case !*allowed:
		return errMayNotDrain
	default:
		return nil
	}
}

// MayNotAwait reports whether the replicas are known to lack the rights that until needs.
func (s *Workloads) MayNotAwait(ctx context.Context) bool { return s.lacks(ctx, untilRights) }

// MayNotDrain reports whether they are known to lack those that drain needs.
func (s *Workloads) MayNotDrain(ctx context.Context) bool { return s.lacks(ctx, drainRights) }

// lacks asks about the caller in a replica. A command goes by the chart's ClusterRole.
func (s *Workloads) lacks(ctx context.Context, rights []authorizationv1.ResourceAttributes) bool {
	if s.AsReplica {
		allowed, err := s.may(ctx, rights)
		return err == nil && !allowed
	}
	role, err := s.cluster.RbacV1().ClusterRoles().Get(ctx, names.App, metav1.GetOptions{})
	return err == nil && slices.ContainsFunc(rights, func(r authorizationv1.ResourceAttributes) bool {
		covered, _ := rbacvalidation.Covers(role.Rules, []rbacv1.PolicyRule{{
			Verbs: []string{r.Verb}, APIGroups: []string{r.Group},
			Resources: []string{path.Join(r.Resource, r.Subresource)},
		}})
		return !covered
	})
}

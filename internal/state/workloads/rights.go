package workloads

import (
	"context"
	"errors"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// rightsPeriod is how often a replica asks whether it may evict.
const rightsPeriod = 3 * time.Second

var (
	errMayNotDrain = errors.New("taintkeeper may not evict pods; set the chart value rbac.drain: true")

	drainRights = []authorizationv1.ResourceAttributes{{Verb: "list", Resource: "pods"}, {Verb: "create", Resource: "pods", Subresource: "eviction"}}
	untilRights = []authorizationv1.ResourceAttributes{{Verb: "watch", Resource: "csinodes", Group: storagev1.GroupName}}
)

func (s *Set) may(ctx context.Context, rights []authorizationv1.ResourceAttributes) (bool, error) {
	for i := range rights {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &rights[i]}}
		review, err := s.cluster.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}

// keepCheckingDrain keeps its last answer while the API server gives none.
func (s *Set) keepCheckingDrain(ctx context.Context, w *watch) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
		defer cancel()
		switch allowed, err := s.may(ctx, drainRights); {
		case allowed:
			s.update(func() []string { return w.settle(nil) })
		case err == nil:
			s.update(func() []string { return w.settle(errMayNotDrain) })
		}
	}, rightsPeriod)
}

// Lacking warns of the chart values that a policy needs, and that this replica is known not to have.
func (s *Set) Lacking(ctx context.Context, needs policy.Needs) (warnings []string) {
	check := func(needed bool, field string, rights []authorizationv1.ResourceAttributes) {
		if !needed {
			return
		}
		if allowed, err := s.may(ctx, rights); err == nil && !allowed {
			warnings = append(warnings, fmt.Sprintf("rules with %s are frozen unless you set the chart value rbac.%[1]s: true", field))
		}
	}
	check(needs.CSINodes || len(needs.DaemonSets) > 0, "until", untilRights)
	check(needs.Drain, "drain", drainRights)
	return warnings
}

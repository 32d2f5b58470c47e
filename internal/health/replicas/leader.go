package replicas

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// A leader renews its Lease every RenewPeriod, and leaderWait is how long one gets to show itself.
const (
	RenewPeriod = 2 * time.Second
	leaderWait  = 5 * time.Second
)

// ErrNoLeader is the error for a Lease that nobody renews.
var ErrNoLeader = errors.New("no replica is leader")

// AwaitLeader returns nil if a replica is leader. With certain set, a renewal of a moment ago is not
// enough, and the next is waited for.
func AwaitLeader(ctx context.Context, cluster kube.Cluster, certain bool) error {
	var first *metav1.MicroTime
	led, err := kube.Poll(ctx, leaderWait, func() (bool, error) {
		lease, err := cluster.Leases().Get(ctx, names.App, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return false, err
		}
		renewed := lease.Spec.RenewTime
		if renewed == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
			return false, nil
		}
		// A renewal that is seen to happen proves it, however wrong this machine's clock is.
		first = cmp.Or(first, renewed)
		goodEnough := !certain && time.Since(renewed.Time).Abs() < RenewPeriod*3/2
		return goodEnough || !renewed.Equal(first), nil
	})
	if led {
		return nil
	}
	return cmp.Or(err, ErrNoLeader)
}

package backfill

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

func TestTakingATurn(t *testing.T) {
	const interval = time.Minute
	for name, c := range map[string]struct {
		// These are from now. The Lease has no time if last is 0.
		last, stored, next time.Duration
		effect             effect
		touched            bool
	}{
		"the first turn is at once":                    {effect: changed, touched: true, next: interval},
		"a turn comes an interval after the last":      {last: -interval, effect: changed, touched: true, next: interval},
		"and no sooner":                                {last: -interval + time.Second, stored: -interval + time.Second, next: time.Second},
		"a touch that did nothing costs no turn":       {last: -time.Hour, effect: unchanged, touched: true, stored: -time.Hour},
		"one with no answer may land until a deadline": {last: -time.Hour, effect: unanswered, touched: true, stored: touchTimeout, next: touchTimeout + interval},
		"another's reservation is waited out":          {last: touchTimeout, stored: touchTimeout, next: interval},
		"an impossible time is corrected":              {last: 24 * time.Hour, next: interval},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				now, lease := time.Now(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: names.EvictionLease, Namespace: "own"}}
				if c.last != 0 {
					lease.Spec.RenewTime = &metav1.MicroTime{Time: now.Add(c.last)}
				}
				cluster, touched := kube.Cluster{Interface: fake.NewClientset(lease), Namespace: "own"}, false
				stored := func() time.Duration {
					lease, err := cluster.CoordinationV1().Leases("own").Get(t.Context(), names.EvictionLease, metav1.GetOptions{})
					require.NoError(t, err)
					return lease.Spec.RenewTime.Sub(now)
				}
				next, err := (&turns{cluster: cluster, lease: names.EvictionLease}).take(t.Context(), interval, func(context.Context, bool) effect {
					require.Equal(t, touchTimeout, stored(), "a process that died now must leave a gap that is long enough")
					touched = true
					return c.effect
				})
				require.NoError(t, err)
				require.Equal(t, []any{c.touched, c.stored, c.next}, []any{touched, stored(), max(next.Sub(now), 0)})
			})
		})
	}
}

func TestWhatAnErrorSaysOfAWrite(t *testing.T) {
	nodes := corev1.Resource("nodes")
	ours := apierrors.NewForbidden(nodes, "n", errors.New("protected"))
	ours.ErrStatus.Details = (&kube.Denial{Reason: "Forbidden"}).Details()
	for err, want := range map[error][]any{
		context.DeadlineExceeded:                                   {unanswered, false},
		apierrors.NewTimeoutError("slow", 1):                       {unanswered, false},
		apierrors.NewInternalError(errors.New("another webhook")):  {changed, false},
		apierrors.NewConflict(nodes, "n", errors.New("try again")): {unchanged, false},
		apierrors.NewForbidden(nodes, "n", errors.New("pool")):     {unchanged, true},
		ours:      {unchanged, false},
		errStored: {unchanged, false},
	} {
		assert.Equal(t, want, []any{effectOf(err), refusedByOthers(err)}, err)
	}
}

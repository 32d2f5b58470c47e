package backfill

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycoordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
)

// turnSlack is how far the clocks of the leader and a Job may differ.
const turnSlack = 2 * time.Second

// effect says whether a touch changed the node.
type effect int

const (
	unchanged effect = iota
	// changed also stands for an error in the API server's reply, after which the write may have been stored.
	changed
	// unanswered means that the write may be stored at any time up to its deadline.
	unanswered
)

// turns lets the processes that backfill take turns at something, through one Lease.
type turns struct {
	cluster kube.Cluster
	lease   string
	// own is the Lease's resourceVersion after this process's last turn, if that is known to be over.
	own string
}

// take calls touch if the interval has passed since the last turn, and returns when the next one is.
//
// The time of the last turn is kept in a Lease, which the leader, its successor
// and any Job all update by compare-and-swap. It is first set to the latest time
// at which the touch could land, so that a process that dies in between leaves a
// gap that is too long and never one that is too short.
//
// touch is told whether another process may have had a turn since this one last did. Calls must not overlap.
func (t *turns) take(
	ctx context.Context, interval time.Duration, touch func(ctx context.Context, afterOthers bool) effect,
) (time.Time, error) {
	// From here the turn is seen through even at shutdown, so that its outcome is known.
	deadline := time.Now().Add(touchTimeout)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	leases := t.cluster.Leases()
	lease, err := kube.Ensure(ctx, leases, applycoordinationv1.Lease(t.lease, t.cluster.Namespace))
	if err != nil {
		return time.Time{}, fmt.Errorf("reading Lease %s: %w", t.lease, err)
	}
	stamp := func(at *metav1.MicroTime) error {
		lease.Spec.RenewTime = at
		updated, err := leases.Update(ctx, lease, metav1.UpdateOptions{})
		if err != nil {
			return fmt.Errorf("updating Lease %s: %w", t.lease, err)
		}
		lease = updated
		return nil
	}

	last, now, afterOthers := lease.Spec.RenewTime, time.Now(), lease.ResourceVersion != t.own
	switch {
	case last == nil:
	case last.After(now.Add(touchTimeout + turnSlack)):
		// No reservation is that far ahead, so a clock was wrong. The turn was at the latest now.
		return now.Add(interval), ignoreConflict(stamp(&metav1.MicroTime{Time: now}))
	case last.After(now):
		// This is another process's reservation, which it will soon bring forward.
		return now.Add(max(interval, 50*time.Millisecond)), nil
	case now.Before(last.Add(interval)):
		return last.Add(interval), nil
	}
	if err := stamp(&metav1.MicroTime{Time: deadline}); err != nil {
		return time.Time{}, ignoreConflict(err)
	}

	// If a stamp fails from here on, the reservation stands, which is safe.
	var next time.Time
	switch touch(ctx, afterOthers) {
	case unanswered:
		return deadline.Add(interval), nil
	case changed:
		last = &metav1.MicroTime{Time: time.Now()}
		next = last.Add(interval)
	default:
	}
	if stamp(last) == nil {
		t.own = lease.ResourceVersion
	}
	return next, nil
}

// ignoreConflict is for an update that another process was first to make.
func ignoreConflict(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}

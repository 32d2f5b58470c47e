package backfill

import (
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycoordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/survey"
)

// paceEvictions gives NoExecute to one running node per evictionInterval.
func (b *Backfill) paceEvictions(ctx context.Context) {
	// Rounds wake the loop far more often than it may act, so it does not ask the
	// API server again before its turn, unless the interval has been edited.
	var turn time.Time
	var interval time.Duration
	for limit := time.Hour; b.evict.Wait(ctx, limit); {
		name, s, retry := b.nextToEvict()
		if limit = retry; name == "" {
			continue
		}
		if s.Policy.EvictionInterval() != interval || !time.Now().Before(turn) {
			var err error
			interval = s.Policy.EvictionInterval()
			if turn, err = b.takeTurn(ctx, s, name); err != nil && ctx.Err() == nil {
				b.failed(name, err)
			}
		}
		limit = max(time.Until(turn), time.Millisecond)
	}
}

// nextToEvict returns the first node that is due and is not backing off, or else how long to wait.
func (b *Backfill) nextToEvict() (string, *survey.Survey, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s, wait := b.round.survey, time.Hour
	// Holds are only known from a survey of the whole cluster under the policy in force.
	if s == nil || s.Policy != b.Policy() || s.Policy.Paused() || b.dirty[""] {
		return "", nil, wait
	}
	for _, name := range b.round.toEvict {
		switch f := b.failing[name]; {
		case b.dirty[name] || b.givenUp(name):
		case f != nil && time.Now().Before(f.next):
			wait = min(wait, time.Until(f.next))
		default:
			return name, s, 0
		}
	}
	return "", nil, wait
}

// takeTurn touches the node if the interval has passed, and returns when the next turn is.
//
// The time of the last eviction is kept in a Lease, which the leader, its
// successor and any Job all update by compare-and-swap. It is first set to the
// latest time at which the touch could land, so that a process that dies in
// between leaves a gap that is too long and never one that is too short.
func (b *Backfill) takeTurn(ctx context.Context, s *survey.Survey, name string) (time.Time, error) {
	p := s.Policy
	node := b.Nodes.Get(name, p)
	if node == nil {
		return time.Now().Add(roundPause), nil
	}
	evictions, _ := s.Split(p.Plan(b.world(), node).Evictions)
	// A rule that the survey has not counted has not been checked against its limit.
	evictions = slices.DeleteFunc(evictions, s.Uncounted)
	if len(evictions) == 0 {
		return time.Now().Add(roundPause), nil
	}

	leases := b.Cluster.CoordinationV1().Leases(b.Cluster.Namespace)
	lease, err := leases.Apply(ctx, applycoordinationv1.Lease(names.EvictionLease, b.Cluster.Namespace), kube.CreateOptions)
	if err != nil {
		return time.Time{}, fmt.Errorf("reading Lease %s: %w", names.EvictionLease, err)
	}
	last := lease.Spec.RenewTime
	if now := time.Now(); last != nil && now.Before(last.Add(p.EvictionInterval())) {
		// A time still to come is another process's reservation, which it will soon bring forward.
		return now.Add(min(last.Add(p.EvictionInterval()).Sub(now), max(p.EvictionInterval(), roundPause))), nil
	}
	stamp := func(ctx context.Context, at *metav1.MicroTime) (*coordinationv1.Lease, error) {
		lease.Spec.RenewTime = at
		return leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	deadline := time.Now().Add(touchTimeout)
	if lease, err = stamp(ctx, &metav1.MicroTime{Time: deadline}); apierrors.IsConflict(err) {
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, fmt.Errorf("updating Lease %s: %w", names.EvictionLease, err)
	}

	// From here the turn is seen through even at shutdown, so that its outcome is known.
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	outcome, err := b.touch(ctx, p, name, evictions)
	switch outcome {
	case unknown:
		return deadline.Add(p.EvictionInterval()), err
	case stored:
		last = &metav1.MicroTime{Time: time.Now()}
	}
	_, _ = stamp(ctx, last) // If this fails the reservation stands, which is safe.
	if outcome == stored {
		return last.Add(p.EvictionInterval()), err
	}
	return time.Now().Add(roundPause), err
}

package kube

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Signal wakes one goroutine. Signals that it has not yet taken become one.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns when the signal is raised or limit has passed, and reports
// whether ctx still runs.
func (s Signal) Wait(ctx context.Context, limit time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-s:
	case <-time.After(limit):
	}
	return ctx.Err() == nil
}

// Sleep returns after a while, or when ctx ends, and reports whether ctx still runs.
func Sleep(ctx context.Context, d time.Duration) bool { return NewSignal().Wait(ctx, d) }

// Notifier wakes every goroutine that waits for a condition. The zero value is ready to use.
type Notifier struct{ next atomic.Pointer[chan struct{}] }

// Notify has each condition tested again.
func (n *Notifier) Notify() {
	if waiters := n.next.Swap(nil); waiters != nil {
		close(*waiters)
	}
}

// Await waits until a condition holds, and reports whether it did before ctx ended.
func (n *Notifier) Await(ctx context.Context, holds func() bool) bool {
	for {
		n.next.CompareAndSwap(nil, new(make(chan struct{})))
		switch notified := n.next.Load(); {
		case holds():
			return true
		case notified != nil:
			select {
			case <-*notified:
			case <-ctx.Done():
				return false
			}
		}
	}
}

// Poll asks until the answer is yes or an error, or until limit has passed. Running out of
// time is no error, and cuts no question short. It reports whether the answer was yes.
func Poll(ctx context.Context, limit time.Duration, ask func() (bool, error)) (yes bool, err error) {
	_ = wait.PollUntilContextTimeout(ctx, limit/32, limit, true, func(context.Context) (bool, error) {
		yes, err = ask()
		return yes, err
	})
	if !yes {
		err = cmp.Or(err, ctx.Err())
	}
	return yes, err
}

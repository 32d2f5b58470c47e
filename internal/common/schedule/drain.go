package schedule

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// A drain takes one turn to start and one to end. In between, the node's pods are evicted.

const (
	// A node's pods are evicted again and again, with a pause that grows from one of these to the other.
	firstEviction = 250 * time.Millisecond
	lastEviction  = 3 * time.Second
)

// ErrDrainOverdue is the cause of the trouble with a node whose drain has passed its timeout.
var ErrDrainOverdue = errors.New("its drain has passed the timeout, and goes on")

// drains is the state of the drains of one node.
type drains struct {
	underWay []planner.Wait
	// eviction holds why they are not over, and empty is whether the node last had no pod to evict.
	eviction backoff
	empty    bool
}

// planned returns the state after a new plan of the node.
func (d drains) planned(waits []planner.Wait) drains {
	d.underWay = slices.DeleteFunc(slices.Clone(waits), func(w planner.Wait) bool { return w.Phase != planner.Draining })
	if len(d.underWay) == 0 {
		return drains{}
	}
	return d
}

// evicted notes a round of evictions. err is why the node is not empty yet.
func (d *drains) evicted(now time.Time, err error) {
	d.eviction, d.empty = d.eviction.next(now, firstEviction, lastEviction, err), err == nil
}

// isInterim reports whether a change is the NoSchedule of a drain, which is only a step on the way.
func isInterim(c planner.Change) bool { return c.Drains && !NeedsTurn(c) }

// of returns the drain that is under way for a change, or nil.
func (d drains) of(c planner.Change) *planner.Wait {
	for i, w := range d.underWay {
		if c.Drains && NeedsTurn(c) && w.Rule == c.By.Name {
			return &d.underWay[i]
		}
	}
	return nil
}

// toEvict returns the taints of those changes whose pods are to be evicted.
func (d drains) toEvict(free []planner.Change) (taints []corev1.Taint) {
	for _, c := range free {
		if w := d.of(c); w != nil && !w.Forced && !d.empty {
			taints = append(taints, c.Taint)
		}
	}
	return taints
}

// inTurn says whether a change can be made in a turn now, and whether only if the node is then empty.
// limited holds all of the node's.
func (d drains) inTurn(c planner.Change, limited []planner.Change) (possible, onceEmpty bool) {
	w := d.of(c)
	forced := w != nil && w.Forced
	if !c.Drains || forced {
		return true, false
	}
	evicting := w != nil && !d.empty
	stillOpen := slices.ContainsFunc(limited, isInterim)
	return !evicting && !stillOpen, true
}

func (d drains) trouble() error {
	if d.eviction.cause == nil || !slices.ContainsFunc(d.underWay, func(w planner.Wait) bool { return w.Overdue }) {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrDrainOverdue, d.eviction.cause)
}

// stuckAfter is how long past its grace period a pod that is terminating is waited for.
// Its node is then dead or its finalizer stuck, and NoExecute can do it no more harm.
const stuckAfter = time.Minute

// Doomed reports whether the NoExecute taints would evict the pod at once, and it is not left to them.
func Doomed(pod *corev1.Pod, taints []corev1.Taint, now time.Time) bool {
	stuck := pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > stuckAfter
	if stuck || pods.Mirror(pod) || pods.OfDaemonSet(pod) || pods.Finished(pod) {
		return false
	}
	after, evicted := pods.EvictedAfter(pod, taints)
	return evicted && after == 0
}

// StartingDrains returns the touch for a node that is not empty. It starts drains in place of giving the taints of OnceEmpty.
func (a Action) StartingDrains() planner.Touch {
	touch := a.Touch
	touch.Drain = a.OnceEmpty
	touch.Grant = slices.DeleteFunc(slices.Clone(touch.Grant), func(c planner.Change) bool { return slices.Contains(a.OnceEmpty, c.Taint) })
	return touch
}

package schedule

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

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
	touch.NoExecute = slices.DeleteFunc(slices.Clone(touch.NoExecute), func(t corev1.Taint) bool { return slices.Contains(a.OnceEmpty, t) })
	return touch
}

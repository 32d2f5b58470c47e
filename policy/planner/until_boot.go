package planner

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/policy"
)

// doubtPeriod is how long a kubelet that has booted gets to report its pods.
const doubtPeriod = 10 * time.Second

// maxStale bounds what reboot after reboot in one wait adds to the ledger. The latest are kept.
const maxStale = 32

// boot tells the awaited pods that are Ready in this boot of a node from those that only still say so.
type boot struct {
	// isNew is whether the node has booted since the record was made.
	isNew bool
	// ready holds all that say that they are Ready, and stale those that are known to have said so before the boot.
	ready, stale []string
	// doubted holds those that changed unseen, before the boot or after it. inDoubt is whether they do not count yet.
	doubted []string
	inDoubt bool
}

// bootOf compares a node with its record. follows is whether the rule follows reboots.
func bootOf(r record, follows bool, node *corev1.Node, daemons []policy.Daemon, now time.Time) (b boot) {
	id := node.Status.NodeInfo.BootID
	b.isNew = follows && id != "" && r.BootID != "" && id != r.BootID
	switch {
	case b.isNew:
		b.stale, b.inDoubt = slices.Concat(r.Pods, r.Seen), true
	case r.is(waiting):
		b.stale, b.doubted, b.inDoubt = r.Pods, r.Doubted, now.Before(doubtEnds(r))
	}
	for _, d := range daemons {
		b.ready = append(b.ready, d.Ready...)
		// The kubelet has posted a heartbeat with the new boot ID or since, and both times are by the node's own clock.
		if b.isNew && !d.ReadySince.After(pods.NodeReady(node).LastHeartbeatTime.Time) {
			b.doubted = append(b.doubted, slices.DeleteFunc(slices.Clone(d.Ready), func(pod string) bool { return slices.Contains(b.stale, pod) })...)
		}
	}
	slices.Sort(b.ready)
	return b
}

// doubtEnds returns when the doubted pods of a wait begin to count, or the zero time if it has none.
func doubtEnds(r record) time.Time {
	if len(r.Doubted) == 0 {
		return time.Time{}
	}
	return r.Since.Add(doubtPeriod)
}

func (b boot) counts(pod string) bool {
	doubted := b.inDoubt && slices.Contains(b.doubted, pod)
	return !doubted && !slices.Contains(b.stale, pod)
}

// whileWaiting returns the record with what the next boot must know of the pods. Those that are Ready are brought up to date only if asked.
func (b boot) whileWaiting(r record, update bool) record {
	b.stale = b.stale[max(len(b.stale)-maxStale, 0):]
	r.Pods, r.Doubted = b.stale, b.doubted
	fresh := slices.DeleteFunc(slices.Clone(b.ready), func(pod string) bool { return slices.Contains(b.stale, pod) })
	outdated := update && !sets.New(r.Seen...).HasAll(fresh...)
	if b.isNew || outdated {
		r.Seen = fresh
	}
	return r
}

package until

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

// boot tells two kinds of Ready pod apart: those of this boot, and those whose status is left over from the last.
type boot struct {
	// isNew is whether the node has booted since the record was made.
	isNew bool
	// ready holds every pod whose status is Ready, and stale the pods that are known to have been so before the boot.
	ready, stale []string
	// doubted holds pods that became Ready unseen, before the boot or after it. While inDoubt, they do not count.
	doubted []string
	inDoubt bool
}

// bootOf compares a node with its record. follows is whether the rule follows reboots.
func bootOf(r record, follows bool, node *corev1.Node, daemons []policy.Daemon, now time.Time) (b boot) {
	id := node.Status.NodeInfo.BootID
	b.isNew = follows && id != "" && r.Memory.BootID != "" && id != r.Memory.BootID
	switch {
	case b.isNew:
		b.stale, b.inDoubt = slices.Concat(r.Memory.Pods, r.Memory.Seen), true
	case r.Phase == waiting:
		b.stale, b.doubted, b.inDoubt = r.Memory.Pods, r.Memory.Doubted, now.Before(doubtEnds(r))
	}
	for _, d := range daemons {
		b.ready = append(b.ready, d.Ready...)
		// The kubelet has posted a heartbeat with the new boot ID or since, and both times are by the node's own clock.
		if b.isNew && !d.ReadySince.After(pods.NodeReady(node).LastHeartbeatTime.Time) {
			b.doubted = append(b.doubted, b.notStale(d.Ready)...)
		}
	}
	slices.Sort(b.ready)
	return b
}

// doubtEnds returns when the doubted pods of a wait begin to count, or the zero time if it has none.
func doubtEnds(r record) time.Time {
	if len(r.Memory.Doubted) == 0 {
		return time.Time{}
	}
	return r.Since.Add(doubtPeriod)
}

func (b boot) counts(pod string) bool {
	doubted := b.inDoubt && slices.Contains(b.doubted, pod)
	return !doubted && !slices.Contains(b.stale, pod)
}

// whileWaiting adds what the next boot must know of the pods. With update, it also notes pods that are newly Ready.
func (b boot) whileWaiting(m memory, update bool) memory {
	b.stale = b.stale[max(len(b.stale)-maxStale, 0):]
	m.Pods, m.Doubted = b.stale, b.doubted
	fresh := b.notStale(b.ready)
	outdated := update && !sets.New(m.Seen...).HasAll(fresh...)
	if b.isNew || outdated {
		m.Seen = fresh
	}
	return m
}

func (b boot) notStale(pods []string) []string {
	return slices.DeleteFunc(slices.Clone(pods), func(pod string) bool { return slices.Contains(b.stale, pod) })
}

package impact

import (
	"errors"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// unreadTracker notes whether a forecast asks for a source or a DaemonSet that the replicas are not watching.
type unreadTracker struct {
	policy.Sources
	policy.Workloads
	unread atomic.Bool
	// A command reads whatever it needs, so it goes by what the policy in force has the replicas watch.
	// In a replica that policy is nil.
	inForce        *policy.Policy
	watchedSources []policy.Source
}

// track puts a tracker between a cluster and its sources and workloads.
func track(c *Cluster, inForce *policy.Policy) *unreadTracker {
	t := &unreadTracker{Sources: c.World.Sources, Workloads: c.World.Workloads, inForce: inForce}
	if inForce != nil {
		t.watchedSources = inForce.Sources()
	}
	c.World.Sources, c.World.Workloads = t, t
	return t
}

func (t *unreadTracker) note(err error, isNew bool) error {
	if isNew || errors.Is(err, kube.ErrUnread) {
		t.unread.Store(true)
	}
	return err
}

func (t *unreadTracker) Naming(source policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	objects, err := t.Sources.Naming(source, node)
	return objects, t.note(err, t.inForce != nil && !slices.Contains(t.watchedSources, source))
}

func (t *unreadTracker) DaemonSet(name string, node *corev1.Node) (policy.Daemon, error) {
	d, err := t.Workloads.DaemonSet(name, node)
	return d, t.note(err, t.inForce != nil && !slices.Contains(t.inForce.Needs.DaemonSets, name))
}

// MayDrain has the forecast count what a drain would do. Whether it may is asked apart.
func (*unreadTracker) MayDrain() error { return nil }

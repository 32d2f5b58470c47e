// Package workloads follows what until and drain need of a cluster: the named DaemonSets
// and their pods, CSINodes, and the right to evict. It answers the planner from memory.
package workloads

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// ErrUnread freezes the rules that need something which has neither answered nor failed.
var ErrUnread = errors.New("it has not been read yet")

// These name what can fail, beside each DaemonSet's NAMESPACE/NAME.
const (
	KeyCSINodes = "CSINodes"
	KeyDrain    = "drain"
)

// Set keeps one watch for each thing that a policy needs.
type Set struct {
	// AsReplica is whether this process is the one that needs the chart's permissions.
	// It must be set before Use.
	AsReplica bool

	ctx     context.Context //nolint:containedctx // Watches start in a callback that has none.
	cluster kube.Cluster
	// changed is told of a node whose answers may have changed. An empty name stands for all.
	changed func(node string)

	mu      sync.RWMutex
	watches map[string]*watch
}

// watch is the state of one thing. Its fields are guarded by the Set's lock.
type watch struct {
	stop         context.CancelFunc
	err          error
	failingSince time.Time
	read         bool

	daemonSet *DaemonSet
	drivers   map[string][]string
}

// grace is how long what is held is still trusted while its watch fails.
const grace = 3 * time.Second

// NewSet returns a Set whose watches end with ctx.
func NewSet(ctx context.Context, cluster kube.Cluster, changed func(node string)) *Set {
	return &Set{ctx: ctx, cluster: cluster, changed: changed, watches: map[string]*watch{}}
}

// Use starts the watches that the policies need, and stops the others.
func (s *Set) Use(policies ...*policy.Policy) {
	wanted := map[string]func(context.Context, *watch){}
	for _, p := range policies {
		needs := p.Needs
		for _, name := range needs.DaemonSets {
			wanted[name] = func(ctx context.Context, w *watch) { s.followDaemonSet(ctx, w, name) }
		}
		if needs.CSINodes {
			wanted[KeyCSINodes] = s.followCSINodes
		}
		if needs.Drain && s.AsReplica {
			wanted[KeyDrain] = s.keepCheckingDrain
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, w := range s.watches {
		if wanted[key] == nil {
			w.stop()
			delete(s.watches, key)
		}
	}
	for key, run := range wanted {
		if s.watches[key] == nil {
			ctx, stop := context.WithCancel(s.ctx)
			s.watches[key] = &watch{stop: stop, err: ErrUnread}
			go run(ctx, s.watches[key])
		}
	}
}

// update changes a watch under the lock, and then tells of the nodes that change returns.
func (s *Set) update(change func() (nodes []string)) {
	s.mu.Lock()
	nodes := change()
	s.mu.Unlock()
	for _, node := range nodes {
		s.changed(node)
	}
}

var allNodes = []string{""}

// settle stores whether a thing can be used, and returns the nodes to tell.
func (w *watch) settle(err error) []string {
	was := w.err
	w.err, w.read, w.failingSince = err, err == nil, time.Time{}
	if fmt.Sprint(was) == fmt.Sprint(err) {
		return nil
	}
	return allNodes
}

// failed is settle for a failure that may pass in a moment.
func (s *Set) failed(w *watch, err error) {
	if apierrors.IsForbidden(err) && s.AsReplica {
		err = errors.New("taintkeeper may not read it; set the chart value rbac.until: true")
	}
	s.update(func() []string {
		w.failingSince = cmp.Or(w.failingSince, time.Now())
		if w.read && time.Since(w.failingSince) < grace {
			return nil
		}
		return w.settle(err)
	})
}

// look calls read with a watch that can be used, or says why there is none.
func (s *Set) look(key string, read func(*watch)) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	w := s.watches[key]
	if w == nil {
		return ErrUnread
	}
	if w.err == nil {
		read(w)
	}
	return w.err
}

// DaemonSet implements [policy.Workloads].
func (s *Set) DaemonSet(name, node string) (d policy.Daemon, err error) {
	err = s.look(name, func(w *watch) { d = w.daemonSet.On(node) })
	return d, err
}

// CSIDrivers implements [policy.Workloads].
func (s *Set) CSIDrivers(node string) (drivers []string, err error) {
	err = s.look(KeyCSINodes, func(w *watch) { drivers = w.drivers[node] })
	return drivers, err
}

// MayDrain implements [policy.Workloads]. Only a replica knows, so a command assumes so.
func (s *Set) MayDrain() error {
	if !s.AsReplica {
		return nil
	}
	return s.look(KeyDrain, func(*watch) {})
}

// Failures says why each thing that cannot be used now cannot be.
func (s *Set) Failures() map[string]string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	failures := map[string]string{}
	for key, w := range s.watches {
		if w.err != nil {
			failures[key] = plaintext.Clip(w.err.Error(), 400)
		}
	}
	return failures
}

// Await waits, up to limit, until everything has answered or failed.
func (s *Set) Await(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for Unread(s.Failures()) && kube.Sleep(ctx, 10*time.Millisecond) {
		continue
	}
}

// Unread reports whether any of the Failures is only that something has not been read yet.
func Unread(failures map[string]string) bool {
	return slices.Contains(slices.Collect(maps.Values(failures)), ErrUnread.Error())
}

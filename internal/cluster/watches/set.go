// Package watches follows what a policy reads besides the nodes: source objects, the DaemonSets and
// CSINodes that it waits for, and Karpenter's NodePools. It answers the planner from memory.
package watches

import (
	"context"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// watch follows one thing that a policy reads.
type watch interface {
	Run(context.Context)
	// Err says why the thing cannot be used now, or is nil.
	Err() error
}

// set keeps one watch for each key that is in use.
type set[K comparable, W watch] struct {
	ctx context.Context //nolint:containedctx // Watches start in a callback that has none.
	// keysOf returns what a policy needs, and newWatch the watch for one of those keys.
	keysOf   func(*policy.Policy) []K
	newWatch func(K) W
	// news must be notified when the Err of a watch has changed.
	news kube.Notifier

	mu      sync.RWMutex
	watches map[K]running[W]
}

type running[W watch] struct {
	watch W
	stop  context.CancelFunc
}

// Use starts the watches that the policies need, and stops the others.
func (s *set[K, W]) Use(policies ...*policy.Policy) {
	defer s.news.Notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := map[K]running[W]{}
	for _, p := range policies {
		for _, key := range s.keysOf(p) {
			wanted[key] = s.watches[key]
		}
	}
	for key, r := range wanted {
		if r.stop == nil {
			ctx, stop := context.WithCancel(s.ctx)
			wanted[key] = running[W]{s.newWatch(key), stop}
			go wanted[key].watch.Run(ctx)
		}
	}
	for key, r := range s.watches {
		if _, kept := wanted[key]; !kept {
			r.stop()
		}
	}
	s.watches = wanted
}

func (s *set[K, W]) all() map[K]running[W] {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.watches // It is replaced, and never changed.
}

// usable returns the watch for a key, or says why it cannot be used.
func (s *set[K, W]) usable(key K) (W, error) {
	r, found := s.all()[key]
	if !found {
		return r.watch, kube.ErrUnread
	}
	return r.watch, r.watch.Err()
}

// Failures says why each thing that cannot be used now cannot be.
func (s *set[K, W]) Failures() map[K]error {
	failures := map[K]error{}
	for key, r := range s.all() {
		if err := r.watch.Err(); err != nil {
			failures[key] = err
		}
	}
	return failures
}

// Await waits until everything has answered or failed, or ctx ends. It passes over what the known policy needs.
func (s *set[K, W]) Await(ctx context.Context, known *policy.Policy) {
	passed := sets.New(s.keysOf(known)...)
	s.news.Await(ctx, func() bool { return !s.isReading(passed) })
}

// IsReading reports whether anything has neither answered nor failed yet.
func (s *set[K, W]) IsReading() bool { return s.isReading(nil) }

func (s *set[K, W]) isReading(except sets.Set[K]) bool {
	for key, err := range s.Failures() {
		if errors.Is(err, kube.ErrUnread) && !except.Has(key) {
			return true
		}
	}
	return false
}

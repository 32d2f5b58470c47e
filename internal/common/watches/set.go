// Package watches follows what a policy reads besides the nodes: source objects, the DaemonSets and
// CSINodes that it waits for, and Karpenter's NodePools. It answers the planner from memory.
package watches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

const (
	// grace is how long what is held is still trusted while its watch fails. An API
	// server that restarts would otherwise freeze every rule.
	grace = 3 * time.Second
	// relistPeriod bounds how long a watch can be silently wrong, as after etcd is restored.
	relistPeriod = 10 * time.Minute
)

// ErrUnread is the answer for something that has neither answered nor failed.
var ErrUnread = errors.New("it has not been read yet")

// set keeps one watch for each key that is in use.
type set[K comparable, V any] struct {
	ctx context.Context //nolint:containedctx // Watches start in a callback that has none.
	// follow feeds a watch. It is called again whenever it returns.
	follow func(context.Context, K, *watch[V])
	// changed is told when a watch becomes usable, or fails in a new way.
	changed func(K, error)

	mu      sync.RWMutex
	watches map[K]*watch[V]
}

// use starts the watches for these keys, and stops the others.
func (s *set[K, V]) use(keys []K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := make(map[K]*watch[V], len(keys))
	for _, key := range keys {
		wanted[key] = cmp.Or(wanted[key], s.watches[key])
		if wanted[key] == nil {
			wanted[key] = s.start(key)
		}
	}
	for key, w := range s.watches {
		if wanted[key] == nil {
			w.stop()
		}
	}
	s.watches = wanted
}

func (s *set[K, V]) start(key K) *watch[V] {
	ctx, stop := context.WithCancel(s.ctx)
	w := &watch[V]{stop: stop, err: ErrUnread, changed: func(err error) { s.changed(key, err) }}
	go func() {
		for ctx.Err() == nil {
			round, cancel := context.WithTimeout(ctx, relistPeriod)
			s.follow(round, key, w)
			cancel()
		}
	}()
	return w
}

// read calls use with what is held under the key, or says why that cannot be used.
func (s *set[K, V]) read(key K, use func(V)) error {
	s.mu.RLock()
	w := s.watches[key]
	s.mu.RUnlock()
	if w == nil {
		return ErrUnread
	}
	return w.read(use)
}

func (s *set[K, V]) all() map[K]*watch[V] {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.watches // It is replaced, and never changed.
}

// Failures says why each thing that cannot be used now cannot be.
func (s *set[K, V]) Failures() map[K]error {
	failures := map[K]error{}
	for key, w := range s.all() {
		if err := w.failure(); err != nil {
			failures[key] = err
		}
	}
	return failures
}

// Await waits until everything has answered or failed, or ctx ends.
func (s *set[K, V]) Await(ctx context.Context) {
	unread := func() bool { return slices.Contains(slices.Collect(maps.Values(s.Failures())), ErrUnread) }
	for unread() && kube.Sleep(ctx, 10*time.Millisecond) {
		continue
	}
}

// watch holds one thing, and whether it can be used. Its lock is held only to store
// what has been worked out, so that admission never waits for a cluster.
type watch[V any] struct {
	stop    context.CancelFunc
	changed func(error)

	mu           sync.RWMutex
	value        V
	err          error
	failingSince time.Time
}

func (w *watch[V]) read(use func(V)) error {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.err == nil {
		use(w.value)
	}
	return w.err
}

func (w *watch[V]) failure() error { return w.read(func(V) {}) }

func (w *watch[V]) update(change func(*V)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.value)
}

// replace stores what a whole list gave, and tells of it unless that is what was held.
func (w *watch[V]) replace(value V) {
	same := false
	_ = w.read(func(held V) { same = reflect.DeepEqual(held, value) }) // What cannot be used is not the same.
	w.mu.Lock()
	w.value, w.err, w.failingSince = value, nil, time.Time{}
	w.mu.Unlock()
	if !same {
		w.changed(nil)
	}
}

// settle says why the value cannot be used or, with nil, that it can.
func (w *watch[V]) settle(err error) {
	w.mu.Lock()
	differs := fmt.Sprint(w.err) != fmt.Sprint(err)
	w.err, w.failingSince = err, time.Time{}
	w.mu.Unlock()
	if differs {
		w.changed(err)
	}
}

// health is settle for a failure that may pass in a moment.
func (w *watch[V]) health(err error) {
	w.mu.Lock()
	w.failingSince = cmp.Or(w.failingSince, time.Now())
	stillTrusted := err != nil && w.err == nil && time.Since(w.failingSince) < grace
	w.mu.Unlock()
	if !stillTrusted {
		w.settle(err)
	}
}

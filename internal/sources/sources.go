// Package sources watches the objects that a policy's rules read, in this
// cluster or another, and answers the planner from memory.
package sources

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/metrics"
	"github.com/taintkeeper/taintkeeper/policy"
)

// ErrUnread freezes the rules of a source that has neither answered nor failed.
var ErrUnread = errors.New("it has not been read yet")

// Set keeps one watch for each source of a policy.
type Set struct {
	ctx     context.Context //nolint:containedctx // Watches start in a callback that has none.
	cluster kube.Cluster
	log     *slog.Logger
	changed func()

	mu      sync.RWMutex
	watches map[policy.Source]*watcher
}

// NewSet returns a Set whose watches end with ctx. It calls changed whenever an
// answer of Naming may have changed.
func NewSet(ctx context.Context, cluster kube.Cluster, log *slog.Logger, changed func()) *Set {
	return &Set{ctx: ctx, cluster: cluster, log: log, changed: changed, watches: map[policy.Source]*watcher{}}
}

// Use starts the watches that the policy needs, and stops the others.
func (s *Set) Use(p *policy.Policy) {
	defer s.countFailing()
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.watches
	s.watches = map[policy.Source]*watcher{}
	for _, source := range p.Sources() {
		w := previous[source]
		delete(previous, source)
		if w == nil {
			ctx, stop := context.WithCancel(s.ctx)
			w = &watcher{set: s, source: source, stop: stop, err: ErrUnread}
			go kube.Retry(ctx, w.follow, w.fail)
		}
		s.watches[source] = w
	}
	for _, w := range previous {
		w.stop()
	}
}

// Naming implements [policy.Sources].
func (s *Set) Naming(source policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	s.mu.RLock()
	w := s.watches[source]
	s.mu.RUnlock()
	if w == nil {
		return nil, ErrUnread
	}
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.byTarget[source.Target(node)], w.err
}

func (s *Set) all() []*watcher {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.watches))
}

// Await waits, up to limit, until every source has answered or failed.
func (s *Set) Await(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	unread := func(w *watcher) bool { return errors.Is(w.failure(), ErrUnread) }
	for slices.ContainsFunc(s.all(), unread) && kube.Sleep(ctx, 10*time.Millisecond) {
		continue
	}
}

// Problems describes, in order, the sources that cannot be read and the entries
// that were skipped as invalid.
func (s *Set) Problems() []string {
	var problems []string
	for _, w := range s.all() {
		problems = append(problems, w.problems()...)
	}
	slices.Sort(problems)
	return slices.Compact(problems)
}

func (s *Set) countFailing() {
	failing := 0
	for _, w := range s.all() {
		if err := w.failure(); err != nil && !errors.Is(err, ErrUnread) {
			failing++
		}
	}
	metrics.SourcesFailing.Set(float64(failing))
}

// Package sources watches the objects that a policy's rules read, in this
// cluster or another, and answers the planner from memory.
package sources

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
	"github.com/taintkeeper/taintkeeper/policy"
)

// ErrUnread freezes the rules of a source that has neither answered nor failed.
var ErrUnread = errors.New("it has not been read yet")

// Listener is told when an answer of Naming may have changed.
type Listener interface {
	// TargetChanged is for one node name or provider ID.
	TargetChanged(source policy.Source, target string)
	// AllChanged is for any node, after a list or a failure.
	AllChanged()
}

// Set keeps one watch for each source of a policy.
type Set struct {
	ctx      context.Context //nolint:containedctx // Watches start in a callback that has none.
	connect  Connector
	log      *slog.Logger
	listener Listener

	mu      sync.RWMutex
	watches map[policy.Source]*watcher
}

// NewSet returns a Set whose watches end with ctx.
func NewSet(ctx context.Context, connect Connector, log *slog.Logger, listener Listener) *Set {
	return &Set{ctx: ctx, connect: connect, log: log, listener: listener, watches: map[policy.Source]*watcher{}}
}

func (s *Set) changedAll() {
	s.countFailing()
	s.listener.AllChanged()
}

// Use starts the watches that the policies need, and stops the others.
func (s *Set) Use(policies ...*policy.Policy) {
	defer s.countFailing()
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.watches
	s.watches = map[policy.Source]*watcher{}
	var all []policy.Source
	for _, p := range policies {
		all = append(all, p.Sources()...)
	}
	for _, source := range all {
		w := cmp.Or(previous[source], s.watches[source])
		delete(previous, source)
		if w == nil {
			ctx, stop := context.WithCancel(s.ctx)
			w = &watcher{set: s, source: source, stop: stop, err: ErrUnread}
			go w.run(ctx)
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
	if w.err != nil {
		return nil, w.err
	}
	return w.byTarget[source.Target(node)], nil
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

// Describe says in a line that a source cannot be read.
func Describe(source policy.Source, cause string) string {
	return "source " + source.Kind + " cannot be read: " + cause
}

// Failures returns why each source that cannot be read now cannot be.
func (s *Set) Failures() map[policy.Source]error {
	failures := map[policy.Source]error{}
	for _, w := range s.all() {
		if err := w.failure(); err != nil {
			failures[w.source] = err
		}
	}
	return failures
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

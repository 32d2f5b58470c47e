package watches

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Sources watches the objects that rules read, in this cluster or another. It implements [policy.Sources].
type Sources struct {
	set[policy.Source, *kube.Cache[policy.SourceObject]]
	connect Connector
	log     *slog.Logger
	// changed is told of a node name or provider ID whose objects may have changed. An empty one stands for all.
	changed func(source policy.Source, target string)
}

// NewSources returns Sources whose watches end with ctx.
func NewSources(
	ctx context.Context, connect Connector, log *slog.Logger, changed func(source policy.Source, target string),
) *Sources {
	s := &Sources{connect: connect, log: log, changed: changed}
	s.ctx, s.keysOf, s.newWatch = ctx, (*policy.Policy).Sources, s.newCache
	return s
}

func (s *Sources) newCache(source policy.Source) (cache *kube.Cache[policy.SourceObject]) {
	return kube.NewCache(source.Read, kube.CacheOptions[policy.SourceObject]{
		Open: func(ctx context.Context) (kube.Objects, error) {
			collection, err := s.connect(ctx, source, cache.Relist)
			if err != nil {
				return kube.Objects{}, err
			}
			return kube.Select(collection, metav1.ListOptions{LabelSelector: source.Selector}), nil
		},
		Group:   func(object policy.SourceObject) string { return object.Target },
		Changed: func(old, now *policy.SourceObject) { s.objectChanged(source, old, now) },
		Failed: kube.LogFailures(s.log.With("kind", source.Kind),
			"a source cannot be read; if that lasts, its rules are frozen"),
	})
}

func (s *Sources) objectChanged(source policy.Source, old, now *policy.SourceObject) {
	if old == nil && now == nil {
		s.news.Notify()
		s.changed(source, "")
	}
	if reflect.DeepEqual(old, now) {
		return
	}
	was, is := ptr.Deref(old, policy.SourceObject{}), ptr.Deref(now, policy.SourceObject{})
	for _, problem := range is.Problems {
		s.log.Warn("skipped an invalid entry", "problem", problem)
	}
	for target := range sets.New(was.Target, is.Target).Delete("") {
		s.changed(source, target)
	}
}

// Naming implements [policy.Sources].
func (s *Sources) Naming(source policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	cache, err := s.usable(source)
	if err != nil {
		return nil, err
	}
	return cache.Group(source.Target(node)), nil
}

// Problems describes, in order, the sources that cannot be read and the entries that were skipped as invalid.
func (s *Sources) Problems() (problems []string) {
	for source, r := range s.all() {
		if err := r.watch.Err(); err != nil {
			problems = append(problems, DescribeSource(source, err.Error()))
			continue
		}
		for object := range r.watch.All {
			problems = append(problems, object.Problems...)
		}
	}
	slices.Sort(problems)
	return slices.Compact(problems)
}

// DescribeSource says in a line that a source cannot be read.
func DescribeSource(source policy.Source, cause string) string {
	return "source " + source.Kind + " cannot be read: " + cause
}

// Failing counts the sources that have failed.
func (s *Sources) Failing() int {
	failures := s.Failures()
	maps.DeleteFunc(failures, func(_ policy.Source, err error) bool { return errors.Is(err, kube.ErrUnread) })
	return len(failures)
}

package watches

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Sources watches the objects that rules read, in this cluster or another. It implements [policy.Sources].
type Sources struct {
	set[policy.Source, sourceIndex]
	connect Connector
	log     *slog.Logger
	// targetChanged is told of a node name or provider ID whose objects may have changed. An empty one stands for all.
	targetChanged func(source policy.Source, target string)
}

// sourceIndex holds the objects of one source.
type sourceIndex struct {
	byName map[string]policy.SourceObject
	// The slices in byTarget are handed out, so they are replaced and never changed.
	byTarget map[string][]policy.SourceObject
	// invalid holds the problems of the objects that have any.
	invalid map[string][]string
}

// NewSources returns Sources whose watches end with ctx.
func NewSources(ctx context.Context, connect Connector, log *slog.Logger, changed func(source policy.Source, target string)) *Sources {
	s := &Sources{connect: connect, log: log, targetChanged: changed}
	s.ctx, s.follow = ctx, s.followSource
	s.changed = func(source policy.Source, err error) {
		if err != nil {
			log.Warn("a source cannot be read, so its rules are frozen", "kind", source.Kind, "error", err)
		}
		s.countFailing()
		changed(source, "")
	}
	return s
}

// Use starts the watches that the policies need, and stops the others.
func (s *Sources) Use(policies ...*policy.Policy) {
	var all []policy.Source
	for _, p := range policies {
		all = append(all, p.Sources()...)
	}
	s.use(all)
	s.countFailing()
}

// Naming implements [policy.Sources].
func (s *Sources) Naming(source policy.Source, node *corev1.Node) (objects []policy.SourceObject, err error) {
	err = s.read(source, func(index sourceIndex) { objects = index.byTarget[source.Target(node)] })
	return objects, err
}

// Problems describes, in order, the sources that cannot be read and the entries that were skipped as invalid.
func (s *Sources) Problems() (problems []string) {
	for source, w := range s.all() {
		err := w.read(func(index sourceIndex) {
			for _, invalid := range index.invalid {
				problems = append(problems, invalid...)
			}
		})
		if err != nil {
			problems = append(problems, DescribeSource(source, err.Error()))
		}
	}
	slices.Sort(problems)
	return slices.Compact(problems)
}

// DescribeSource says in a line that a source cannot be read.
func DescribeSource(source policy.Source, cause string) string {
	return "source " + source.Kind + " cannot be read: " + cause
}

func (s *Sources) countFailing() {
	failures := s.Failures()
	maps.DeleteFunc(failures, func(_ policy.Source, err error) bool { return errors.Is(err, ErrUnread) })
	metrics.SourcesFailing.Set(float64(len(failures)))
}

func (s *Sources) followSource(ctx context.Context, source policy.Source, w *watch[sourceIndex]) {
	for backoff := kube.Backoff(); ctx.Err() == nil; {
		following, outdated := context.WithCancel(ctx)
		objects, err := s.connect(following, source, outdated)
		if err == nil {
			backoff = kube.Backoff()
			kube.Follow(following, objects, metav1.ListOptions{LabelSelector: source.Selector}, sourceMirror{s, source, w})
		}
		outdated()
		if err != nil && ctx.Err() == nil {
			w.health(err)
			kube.Sleep(ctx, backoff.Step())
		}
	}
}

// sourceMirror is the only writer of its watch, so it reads the value with no lock.
type sourceMirror struct {
	sources *Sources
	source  policy.Source
	watch   *watch[sourceIndex]
}

func (m sourceMirror) Health(err error) { m.watch.health(err) }

func (m sourceMirror) Trim(object runtime.Object) policy.SourceObject {
	return m.source.Read(object.(*unstructured.Unstructured)) //nolint:errcheck // A dynamic client gives nothing else.
}

func (m sourceMirror) Replace(all []policy.SourceObject) {
	slices.SortFunc(all, objectsByName)
	index := sourceIndex{make(map[string]policy.SourceObject, len(all)), map[string][]policy.SourceObject{}, map[string][]string{}}
	for _, object := range all {
		index.byName[object.Name] = object
		setOrDelete(index.invalid, object.Name, object.Problems)
		if object.Target != "" {
			index.byTarget[object.Target] = append(index.byTarget[object.Target], object)
		}
	}
	m.watch.replace(index)
}

func (m sourceMirror) Put(object policy.SourceObject) {
	if !reflect.DeepEqual(m.watch.value.byName[object.Name], object) {
		m.swap(object.Name, &object)
	}
}

func (m sourceMirror) Delete(object policy.SourceObject) { m.swap(object.Name, nil) }

// swap replaces one version of an object by another, or by none, and tells of the nodes that they name.
func (m sourceMirror) swap(name string, object *policy.SourceObject) {
	old, now := m.watch.value.byName[name], ptr.Deref(object, policy.SourceObject{Name: name})
	naming := map[string][]policy.SourceObject{}
	for _, target := range []string{old.Target, now.Target} {
		list := slices.DeleteFunc(slices.Clone(m.watch.value.byTarget[target]), func(other policy.SourceObject) bool { return other.Name == name })
		if target == now.Target {
			i, _ := slices.BinarySearchFunc(list, now, objectsByName)
			list = slices.Insert(list, i, now)
		}
		naming[target] = list
	}
	delete(naming, "")

	m.watch.update(func(index *sourceIndex) {
		for target, list := range naming {
			setOrDelete(index.byTarget, target, list)
		}
		setOrDelete(index.invalid, name, now.Problems)
		index.byName[name] = now
		if object == nil {
			delete(index.byName, name)
		}
	})
	for _, problem := range now.Problems {
		m.sources.log.Warn("skipped an invalid entry", "problem", problem)
	}
	for target := range naming {
		m.sources.targetChanged(m.source, target)
	}
}

func objectsByName(a, b policy.SourceObject) int { return strings.Compare(a.Name, b.Name) }

func setOrDelete[T any](lists map[string][]T, key string, list []T) {
	if len(list) == 0 {
		delete(lists, key)
	} else {
		lists[key] = list
	}
}

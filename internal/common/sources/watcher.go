package sources

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// grace is how long objects are still trusted while their watch fails. An API
	// server that restarts would otherwise have nodes born without their taints.
	grace = 3 * time.Second
	// relistPeriod bounds how long a watch can be silently wrong, as after a restore of the source's cluster.
	relistPeriod = 10 * time.Minute
)

// watcher follows one source. One goroutine changes it, and holds the lock only to
// store what it has worked out, so that admission never waits for a source.
type watcher struct {
	set    *Set
	source policy.Source
	stop   context.CancelFunc

	// These belong to that goroutine. byName is nil until the first list.
	byName       map[string]policy.SourceObject
	failingSince time.Time

	mu  sync.RWMutex
	err error
	// The slices in byTarget are handed out, so they are replaced and never changed.
	byTarget map[string][]policy.SourceObject
	// invalid holds the problems of the objects that have any.
	invalid map[string][]string
}

func (w *watcher) run(ctx context.Context) {
	for backoff := kube.Backoff(); ctx.Err() == nil; {
		following, outdated := context.WithTimeout(ctx, relistPeriod)
		objects, err := w.set.connect(following, w.source, outdated)
		if err == nil {
			backoff = kube.Backoff()
			kube.Follow(following, objects, metav1.ListOptions{LabelSelector: w.source.Selector}, w)
		}
		outdated()
		if err != nil && ctx.Err() == nil {
			w.Health(err)
			kube.Sleep(ctx, backoff.Step())
		}
	}
}

func (w *watcher) failure() error {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.err
}

func (w *watcher) problems() []string {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.err != nil {
		return []string{Describe(w.source, w.err.Error())}
	}
	return slices.Concat(slices.Collect(maps.Values(w.invalid))...)
}

func (w *watcher) Health(err error) {
	switch {
	case err == nil:
		w.failingSince = time.Time{}
	case w.failingSince.IsZero():
		w.failingSince = time.Now()
	}
	stillTrusted := err != nil && w.byName != nil && time.Since(w.failingSince) < grace
	if stillTrusted || fmt.Sprint(err) == fmt.Sprint(w.failure()) {
		return
	}
	w.mu.Lock()
	w.err = err
	w.mu.Unlock()
	if err != nil {
		w.set.log.Warn("a source cannot be read, so its rules are frozen", "kind", w.source.Kind, "error", err)
	}
	w.set.changedAll()
}

func (w *watcher) Trim(object runtime.Object) policy.SourceObject {
	return w.source.Read(object.(*unstructured.Unstructured)) //nolint:errcheck // A dynamic client gives nothing else.
}

func byName(a, b policy.SourceObject) int { return strings.Compare(a.Name, b.Name) }

func (w *watcher) Replace(all []policy.SourceObject) {
	slices.SortFunc(all, byName)
	objects, byTarget, invalid := make(map[string]policy.SourceObject, len(all)), map[string][]policy.SourceObject{}, map[string][]string{}
	for _, object := range all {
		objects[object.Name] = object
		if object.Target != "" {
			byTarget[object.Target] = append(byTarget[object.Target], object)
		}
		if len(object.Problems) > 0 {
			invalid[object.Name] = object.Problems
		}
	}
	if w.failure() == nil && reflect.DeepEqual(objects, w.byName) {
		return
	}
	w.byName, w.failingSince = objects, time.Time{}
	w.mu.Lock()
	w.err, w.byTarget, w.invalid = nil, byTarget, invalid
	w.mu.Unlock()
	w.set.changedAll()
}

func (w *watcher) Put(object policy.SourceObject) {
	if old := w.byName[object.Name]; !reflect.DeepEqual(old, object) {
		w.byName[object.Name] = object
		w.swap(old, object)
	}
}

func (w *watcher) Delete(object policy.SourceObject) {
	old := w.byName[object.Name]
	delete(w.byName, object.Name)
	w.swap(old, policy.SourceObject{Name: object.Name})
}

// swap replaces one version of an object by another in one step, and tells of the nodes that they name.
func (w *watcher) swap(old, object policy.SourceObject) {
	naming := map[string][]policy.SourceObject{}
	for _, target := range slices.Compact([]string{old.Target, object.Target}) {
		list := slices.Clone(w.byTarget[target])
		i, found := slices.BinarySearchFunc(list, object, byName)
		if found {
			list = slices.Delete(list, i, i+1)
		}
		if target == object.Target {
			list = slices.Insert(list, i, object)
		}
		naming[target] = list
	}
	delete(naming, "")

	w.mu.Lock()
	for target, list := range naming {
		setOrDelete(w.byTarget, target, list)
	}
	setOrDelete(w.invalid, object.Name, object.Problems)
	w.mu.Unlock()

	for _, problem := range object.Problems {
		w.set.log.Warn("skipped an invalid entry", "problem", problem)
	}
	for target := range naming {
		w.set.listener.TargetChanged(w.source, target)
	}
}

func setOrDelete[T any](lists map[string][]T, key string, list []T) {
	if len(list) == 0 {
		delete(lists, key)
	} else {
		lists[key] = list
	}
}

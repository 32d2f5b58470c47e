package sources

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

const discoveryTimeout = 10 * time.Second

// watcher follows one source.
type watcher struct {
	set    *Set
	source policy.Source
	stop   context.CancelFunc

	mu     sync.RWMutex
	err    error
	byName map[string]policy.SourceObject
	// The slices in byTarget are handed out, so they are replaced and never changed.
	byTarget map[string][]policy.SourceObject
}

func (w *watcher) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	config := w.set.cluster.Config
	if w.source.KubeconfigSecret != "" {
		var err error
		if config, err = remoteConfig(ctx, w.set.cluster, w.source, cancel); err != nil {
			return err
		}
	}
	objects, err := collection(ctx, config, w.source)
	if err == nil {
		err = kube.Reflect(ctx, objects, metav1.ListOptions{LabelSelector: w.source.Selector}, w)
	}
	if ctx.Err() != nil {
		return nil // The credentials were replaced, or the rule has gone.
	}
	return err
}

// collection looks the kind up afresh, since it may be installed at any time.
func collection(ctx context.Context, config *rest.Config, source policy.Source) (dynamic.ResourceInterface, error) {
	version, err := schema.ParseGroupVersion(source.APIVersion)
	if err != nil {
		return nil, err
	}
	finder, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	served, err := finder.ServerResourcesForGroupVersionWithContext(ctx, source.APIVersion)
	if apierrors.IsNotFound(err) {
		served = &metav1.APIResourceList{}
	} else if err != nil {
		return nil, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind != source.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		if !resource.Namespaced && source.Namespace != "" {
			return nil, errors.New("the kind has no namespaces, but the source names one")
		}
		return client.Resource(version.WithResource(resource.Name)).Namespace(source.Namespace), nil
	}
	return nil, fmt.Errorf("the cluster does not serve this kind in %s", source.APIVersion)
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
		return []string{fmt.Sprintf("source %s cannot be read: %v", w.source.Kind, w.err)}
	}
	var problems []string
	for _, object := range w.byName {
		problems = append(problems, object.Problems...)
	}
	return problems
}

// update applies a change, and tells of it if there was any.
func (w *watcher) update(change func() bool) {
	w.mu.Lock()
	changed := change()
	w.mu.Unlock()
	if changed {
		w.set.countFailing()
		w.set.changed()
	}
}

func (w *watcher) fail(err error) {
	w.update(func() bool {
		if w.err != nil && w.err.Error() == err.Error() {
			return false
		}
		w.set.log.Warn("a source cannot be read, so its rules are frozen", "kind", w.source.Kind, "error", err)
		w.err, w.byName, w.byTarget = err, nil, nil
		return true
	})
}

func (w *watcher) Trim(object runtime.Object) policy.SourceObject {
	return w.source.Read(object.(*unstructured.Unstructured)) //nolint:errcheck // A dynamic client gives nothing else.
}

func (w *watcher) Replace(all []policy.SourceObject) {
	w.update(func() bool {
		w.err, w.byName, w.byTarget = nil, map[string]policy.SourceObject{}, map[string][]policy.SourceObject{}
		for _, object := range all {
			w.add(object)
		}
		return true
	})
}

func (w *watcher) Put(object policy.SourceObject) {
	w.update(func() bool {
		if reflect.DeepEqual(w.byName[object.Name], object) {
			return false
		}
		w.remove(object.Name)
		w.add(object)
		return true
	})
}

func (w *watcher) Delete(object policy.SourceObject) {
	w.update(func() bool {
		w.remove(object.Name)
		return true
	})
}

func (w *watcher) add(object policy.SourceObject) {
	for _, problem := range object.Problems {
		w.set.log.Warn("skipped an invalid entry", "problem", problem)
	}
	w.byName[object.Name] = object
	if object.Target != "" {
		naming := append(slices.Clone(w.byTarget[object.Target]), object)
		slices.SortFunc(naming, func(a, b policy.SourceObject) int { return strings.Compare(a.Name, b.Name) })
		w.byTarget[object.Target] = naming
	}
}

func (w *watcher) remove(name string) {
	target := w.byName[name].Target
	delete(w.byName, name)
	w.byTarget[target] = slices.DeleteFunc(slices.Clone(w.byTarget[target]), func(o policy.SourceObject) bool { return o.Name == name })
	if len(w.byTarget[target]) == 0 {
		delete(w.byTarget, target)
	}
}

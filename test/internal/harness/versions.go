package harness

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
)

// Watch lists a collection, and returns the list and every later change, until ctx ends. A lost change fails the test.
//
// The watch starts at the list's resourceVersion. With no version, Kubernetes 1.37 waits for its cache to reach
// etcd's latest revision, and on an old etcd that times out when the latest write was to another resource.
// The watch also resumes, since the API server ends the watch of a reader that is slow.
func Watch[T runtime.Object, L listObject](ctx context.Context, h H, from kube.Collection[L]) (L, iter.Seq2[watch.EventType, T]) {
	h.T.Helper()
	list, err := from.List(ctx, metav1.ListOptions{})
	h.Must(err)
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &cache.ListWatch{WatchFuncWithContext: from.Watch})
	h.Must(err)
	return list, func(yield func(watch.EventType, T) bool) {
		for event := range changes.ResultChan() {
			object, ok := event.Object.(T)
			if !assert.True(h.T, ok, "the watch has failed: %v", event.Object) || !yield(event.Type, object) {
				return
			}
		}
	}
}

type listObject interface {
	runtime.Object
	metav1.ListInterface
}

// Versions holds every version of every Node that a watch has brought.
type Versions struct {
	h      H
	mu     sync.Mutex
	byName map[string][]*corev1.Node
}

// WatchNodes records the nodes as they are now, and as they change until the test ends.
func (h H) WatchNodes() *Versions {
	v := &Versions{h: h, byName: map[string][]*corev1.Node{}}
	list, changes := Watch[*corev1.Node](h.T.Context(), h, h.Client.CoreV1().Nodes())
	for i, node := range list.Items {
		v.byName[node.Name] = []*corev1.Node{&list.Items[i]}
	}
	var reader sync.WaitGroup
	h.T.Cleanup(reader.Wait)
	reader.Go(func() {
		for _, node := range changes {
			v.mu.Lock()
			v.byName[node.Name] = append(v.byName[node.Name], node)
			v.mu.Unlock()
		}
	})
	return v
}

// All returns a node's versions, once the watch has caught up with the stored one.
func (v *Versions) All(name string) (all []*corev1.Node) {
	v.h.T.Helper()
	stored := v.h.Get(name).ResourceVersion
	Eventually(v.h, true, func() bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		all = v.byName[name]
		return slices.ContainsFunc(all, func(node *corev1.Node) bool { return node.ResourceVersion == stored })
	})
	return all
}

// First returns the earliest version of a node.
func (v *Versions) First(name string) *corev1.Node { return v.All(name)[0] }

// States describes each state that a node's taints, labels and ledger have gone through.
func (v *Versions) States(name string) (states []string) {
	for _, node := range v.All(name) {
		states = append(states, fmt.Sprint(TaintsOf(node), node.Labels, LedgerOf(node)))
	}
	return slices.Compact(states)
}

package harness

import (
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// Versions holds every version of every Node that a watch has brought.
type Versions struct {
	h      H
	mu     sync.Mutex
	byName map[string][]*corev1.Node
}

// WatchNodes records the nodes as they are now, and as they change until the test ends.
func (h H) WatchNodes() *Versions {
	v := &Versions{h: h, byName: map[string][]*corev1.Node{}}
	nodes := h.Client.CoreV1().Nodes()
	list, err := nodes.List(h.T.Context(), metav1.ListOptions{})
	h.Must(err)
	for i, node := range list.Items {
		v.byName[node.Name] = []*corev1.Node{&list.Items[i]}
	}
	watch, err := watchtools.NewRetryWatcherWithContext(h.T.Context(), list.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: nodes.Watch})
	h.Must(err)
	go func() {
		for event := range watch.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				v.mu.Lock()
				v.byName[node.Name] = append(v.byName[node.Name], node)
				v.mu.Unlock()
			}
		}
	}()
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

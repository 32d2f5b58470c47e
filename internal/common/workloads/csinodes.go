package workloads

import (
	"context"
	"unique"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

func (s *Set) followCSINodes(ctx context.Context, w *watch) {
	kube.Follow(ctx, s.cluster.StorageV1().CSINodes(), metav1.ListOptions{}, csiMirror{s, w})
}

// Drivers returns the names of the drivers that a CSINode lists.
func Drivers(node *storagev1.CSINode) (names []string) {
	for _, driver := range node.Spec.Drivers {
		names = append(names, unique.Make(driver.Name).Value())
	}
	return names
}

type csiNode struct {
	name    string
	drivers []string
}

type csiMirror struct {
	set   *Set
	watch *watch
}

func (csiMirror) Trim(object runtime.Object) csiNode {
	node := object.(*storagev1.CSINode) //nolint:errcheck // The collection is of CSINodes.
	return csiNode{node.Name, Drivers(node)}
}

func (m csiMirror) Replace(all []csiNode) {
	drivers := make(map[string][]string, len(all))
	for _, node := range all {
		drivers[node.name] = node.drivers
	}
	m.set.update(func() []string {
		m.watch.drivers = drivers
		m.watch.settle(nil)
		return allNodes
	})
}

func (m csiMirror) Put(node csiNode) {
	m.set.update(func() []string {
		m.watch.drivers[node.name] = node.drivers
		return []string{node.name}
	})
}

func (m csiMirror) Delete(node csiNode) {
	m.set.update(func() []string {
		delete(m.watch.drivers, node.name)
		return []string{node.name}
	})
}

func (m csiMirror) Health(err error) { m.set.health(m.watch, err) }

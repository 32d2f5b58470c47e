package watches

import (
	"unique"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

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
	workloads *Workloads
	watch     *watch[workload]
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
	m.watch.replace(workload{drivers: drivers})
}

func (m csiMirror) Put(node csiNode) {
	m.watch.update(func(w *workload) { w.drivers[node.name] = node.drivers })
	m.workloads.nodeChanged(node.name)
}

func (m csiMirror) Delete(node csiNode) {
	m.watch.update(func(w *workload) { delete(w.drivers, node.name) })
	m.workloads.nodeChanged(node.name)
}

func (m csiMirror) Health(err error) { m.watch.health(m.workloads.explained(err)) }

package watches

import (
	"unique"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// CSINode is as much of one as until reads.
type CSINode struct {
	name    string
	created int64
	drivers []string
}

// TrimCSINode reduces a CSINode.
func TrimCSINode(node *storagev1.CSINode) CSINode {
	trimmed := CSINode{name: node.Name, created: node.CreationTimestamp.Unix()}
	for _, driver := range node.Spec.Drivers {
		trimmed.drivers = append(trimmed.drivers, unique.Make(driver.Name).Value())
	}
	return trimmed
}

// DriversOn returns the names of its drivers, unless it was an earlier Node's.
func (c CSINode) DriversOn(node *corev1.Node) []string {
	if c.created < node.CreationTimestamp.Unix() {
		return nil
	}
	return c.drivers
}

type csiMirror struct {
	workloads *Workloads
	watch     *watch[workload]
}

func (csiMirror) Trim(object runtime.Object) CSINode {
	return TrimCSINode(object.(*storagev1.CSINode)) //nolint:errcheck // The collection is of CSINodes.
}

func (m csiMirror) Replace(all []CSINode) {
	byName := make(map[string]CSINode, len(all))
	for _, node := range all {
		byName[node.name] = node
	}
	m.watch.replace(workload{csiNodes: byName})
}

func (m csiMirror) Put(node CSINode) {
	m.watch.update(func(w *workload) { w.csiNodes[node.name] = node })
	m.workloads.nodeChanged(node.name)
}

func (m csiMirror) Delete(node CSINode) {
	m.watch.update(func(w *workload) { delete(w.csiNodes, node.name) })
	m.workloads.nodeChanged(node.name)
}

func (m csiMirror) Health(err error) { m.watch.health(m.workloads.explained(err)) }

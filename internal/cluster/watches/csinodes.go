package watches

import (
	"unique"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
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

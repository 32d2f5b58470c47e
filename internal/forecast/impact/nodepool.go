package impact

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// maxImagined bounds the work for a pool that lists hundreds of instance types.
const maxImagined = 1000

// nextNodes imagines the pool's next nodes. They are like its present ones, but for their names. If it has
// none, there is one for each value that a requirement lists, with the first value of every other requirement.
func (o Outlook) nextNodes(pool watches.NodePool, members []*corev1.Node) (all []*corev1.Node) {
	template := pool.Spec.Template
	own := labels.Merge(template.Metadata.Labels, labels.Set{taint.KarpenterPoolLabel: pool.Name})
	add := func(like *corev1.Node, others labels.Set) {
		node := o.newborn(nameLike(like.Name), labels.Merge(others, own), slices.Concat(template.Spec.Taints, template.Spec.StartupTaints))
		node.Annotations, node.Spec.ProviderID = template.Metadata.Annotations, like.Spec.ProviderID
		node.Status = newStatus(like.Status, corev1.ConditionFalse)
		all = append(all, node)
	}
	for _, node := range members {
		add(node, node.Labels)
	}
	if len(members) > 0 {
		return all
	}
	listed := slices.DeleteFunc(slices.Clone(template.Spec.Requirements), func(r corev1.NodeSelectorRequirement) bool {
		return r.Operator != corev1.NodeSelectorOpIn || len(r.Values) == 0
	})
	first := labels.Set{corev1.LabelOSStable: "linux"}
	for _, r := range listed {
		first[r.Key] = r.Values[0]
	}
	add(&corev1.Node{}, first)
	for _, r := range listed {
		for _, value := range r.Values[1:min(len(r.Values), maxImagined)] {
			add(&corev1.Node{}, labels.Merge(first, labels.Set{r.Key: value}))
		}
	}
	return all
}

// nameLike returns a name that no node has, with the start and the domain of one that a node has.
func nameLike(name string) string {
	if name == "" {
		return ""
	}
	host, _, _ := strings.Cut(name, ".")
	return host + "-next" + name[len(host):]
}

// newStatus has another node's machine, and only the conditions that a kubelet reports itself.
func newStatus(like corev1.NodeStatus, ready corev1.ConditionStatus) corev1.NodeStatus {
	return corev1.NodeStatus{Capacity: like.Capacity, Allocatable: like.Allocatable, NodeInfo: like.NodeInfo, Conditions: []corev1.NodeCondition{
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse}, {Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse},
		{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse}, {Type: corev1.NodeReady, Status: ready},
	}}
}

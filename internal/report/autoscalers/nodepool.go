package autoscalers

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/taintkeeper/taintkeeper/internal/input/userfiles"
	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// NodePool is what is needed of Karpenter's.
type NodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Taints        []corev1.Taint                   `json:"taints"`
				StartupTaints []corev1.Taint                   `json:"startupTaints"`
				Requirements  []corev1.NodeSelectorRequirement `json:"requirements"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// ListPools returns the cluster's NodePools, and none where Karpenter's API is not served.
func ListPools(ctx context.Context, cluster kube.Cluster) (pools []NodePool, err error) {
	client, err := dynamic.NewForConfig(cluster.Config)
	if err != nil {
		return nil, err
	}
	for _, version := range []string{"v1", "v1beta1"} {
		served := client.Resource(schema.GroupVersionResource{Group: "karpenter.sh", Version: version, Resource: "nodepools"})
		err := kube.Each(ctx, served, metav1.ListOptions{}, func(object *unstructured.Unstructured) error {
			pools = append(pools, NodePool{})
			return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pools[len(pools)-1])
		})
		if !apierrors.IsNotFound(err) {
			return pools, err
		}
	}
	return nil, nil
}

// SavedPools returns the NodePools in the output of kubectl get. If there are none, unread says so.
func SavedPools(dumps ...*userfiles.Dump) (pools []NodePool, unread error) {
	for _, dump := range dumps {
		if dump == nil {
			continue
		}
		if _, err := userfiles.Each(dump, userfiles.KindNodePool, func(pool *NodePool) error { pools = append(pools, *pool); return nil }); err != nil {
			return nil, err
		}
	}
	if len(pools) == 0 {
		return nil, errors.New("save nodepools with the nodes to have them compared")
	}
	return pools, nil
}

// maxImagined bounds the work for a pool that lists hundreds of instance types.
const maxImagined = 1000

// newNodes imagines the pool's next nodes, which have no name yet. They are like its present ones. If it has
// none, there is one for each value that a requirement lists, with the first value of every other requirement.
func (pool *NodePool) newNodes(members []*corev1.Node) (all []*corev1.Node) {
	template := pool.Spec.Template
	add := func(like *corev1.Node, others labels.Set) {
		own := labels.Merge(template.Metadata.Labels, labels.Set{taint.KarpenterPoolLabel: pool.Name})
		all = append(all, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(others, own), Annotations: template.Metadata.Annotations},
			Spec:       corev1.NodeSpec{ProviderID: like.Spec.ProviderID},
		})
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

package cluster

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
)

// These stand in for the node controller, without which a node would keep its birth taint for ever.

// Closed reports whether a node has the taint that the API server gives every new node.
func Closed(node *corev1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, birthTaintOf(node)) }

func birthTaintOf(node *corev1.Node) func(corev1.Taint) bool {
	return func(t corev1.Taint) bool {
		isFirst := t.TimeAdded == nil || !t.TimeAdded.After(node.CreationTimestamp.Time)
		return t.Key == corev1.TaintNodeNotReady && t.Effect == corev1.TaintEffectNoSchedule && isFirst
	}
}

// Open takes a node's birth taint off, as the node controller does once the node is Ready.
func (c *Cluster) Open(ctx context.Context, name string, options metav1.PatchOptions) error {
	config := rest.CopyConfig(c.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:kube-system:node-controller"}
	nodes := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil || !Closed(node) {
			return err
		}
		patch, _ := json.Marshal(map[string]any{ // Strings and times cannot fail to encode.
			"metadata": map[string]any{"resourceVersion": node.ResourceVersion},
			"spec":     map[string]any{"taints": slices.DeleteFunc(node.Spec.Taints, birthTaintOf(node))},
		})
		_, err = nodes.Patch(ctx, name, types.MergePatchType, patch, options)
		return err
	})
}

// KeepOpening opens every node as if it were Ready at once, until ctx ends.
func (c *Cluster) KeepOpening(ctx context.Context) error {
	open := func(object any) {
		if node, ok := object.(*corev1.Node); ok && Closed(node) {
			// Like the node controller, this tries again when the node next changes.
			_ = c.Open(ctx, node.Name, metav1.PatchOptions{})
		}
	}
	informer := informers.NewSharedInformerFactory(c.Client, 0).Core().V1().Nodes().Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: open, UpdateFunc: func(_, node any) { open(node) }})
	go informer.RunWithContext(ctx)
	return err
}

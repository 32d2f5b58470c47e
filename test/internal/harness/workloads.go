package harness

import (
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// These stand in for the controllers and the kubelet, which most tests do not run.

// PodSpec is that of a pod on a node, or on none.
func PodSpec(node string, tolerations ...corev1.Toleration) corev1.PodSpec {
	return corev1.PodSpec{NodeName: node, Tolerations: tolerations, Containers: []corev1.Container{{Name: "c", Image: "x"}}}
}

// DaemonSet makes one in the namespace default.
func (h H) DaemonSet(name string, tolerations ...corev1.Toleration) *appsv1.DaemonSet {
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}
	set, err := h.Client.AppsV1().DaemonSets("default").Create(h.T.Context(), &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: meta.Labels}, Template: corev1.PodTemplateSpec{ObjectMeta: meta, Spec: PodSpec("", tolerations...)},
	}}, metav1.CreateOptions{})
	h.Must(err)
	return set
}

// PodOf returns the pod that a DaemonSet would put on a node.
func PodOf(set *appsv1.DaemonSet, node string) *corev1.Pod {
	owner := metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: set.Name + "-" + node, Labels: set.Labels, OwnerReferences: []metav1.OwnerReference{*owner}},
		Spec:       PodSpec(node, set.Spec.Template.Spec.Tolerations...),
	}
}

// AddPod makes a pod in the namespace default, and returns its name.
func (h H) AddPod(pod *corev1.Pod) string {
	_, err := h.Client.CoreV1().Pods("default").Create(h.T.Context(), pod, metav1.CreateOptions{})
	h.Must(err)
	return pod.Name
}

// Ready says of a pod what its kubelet would, by a clock that may be wrong.
func (h H) Ready(pod string, at time.Time) {
	patch := fmt.Appendf(nil, `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True","lastTransitionTime":%q}]}}`, at.Format(time.RFC3339))
	_, err := h.Client.CoreV1().Pods("default").Patch(h.T.Context(), pod, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	h.Must(err)
}

// Budget makes or changes a budget for the pods with the label app, which allows so many disruptions.
func (h H) Budget(name, app string, allowed int) {
	h.Apply(fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s, namespace: default}, spec: {minAvailable: 1, selector: {matchLabels: {app: %s}}}}`, name, app))
	h.Kubectl("patch", "pdb", name, "--namespace=default", "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
		`{"status":{"observedGeneration":1,"disruptionsAllowed":%d,"currentHealthy":%d,"desiredHealthy":1,"expectedPods":%[2]d}}`, allowed, allowed+1))
}

// Terminating reports whether a pod in the namespace default has been evicted or deleted.
func (h H) Terminating(name string) bool {
	pod, err := h.Client.CoreV1().Pods("default").Get(h.T.Context(), name, metav1.GetOptions{})
	h.Must(err)
	return pod.DeletionTimestamp != nil
}

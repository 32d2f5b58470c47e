package bench

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// BenchmarkTolerations creates pods in turn in a namespace that the generated policies judge, and in one that they pass over.
func BenchmarkTolerations(b *testing.B) {
	h := harness.Own(b, build(b))
	h.Must(h.Helm())
	h.Serve()
	h.Policy(strings.ReplaceAll(rules(100), "protected: true", "toleratedBy: {namespaces: 'team-*'}"))
	create := func(namespace string, tolerations ...corev1.Toleration) error {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "p-"}, Spec: harness.PodSpec("", tolerations...)}
		_, err := h.Client.CoreV1().Pods(namespace).Create(b.Context(), pod, metav1.CreateOptions{})
		return err
	}
	harness.Eventually(h, true, func() bool { return create("default", corev1.Toleration{Operator: corev1.TolerationOpExists}) != nil })
	took := map[string]samples{}
	for range 1000 {
		for _, namespace := range []string{"default", metav1.NamespaceSystem} {
			took[namespace] = append(took[namespace], timed(func() { h.Must(create(namespace)) }))
		}
	}
	judged, exempt := took["default"].quantile(.5), took[metav1.NamespaceSystem].quantile(.5)
	note("a pod, medians: judged %.2f ms, exempt %.2f ms", 1e3*judged, 1e3*exempt)
	report("creating a pod with 100 restricted taints, against none", judged/exempt, 1.15)
}

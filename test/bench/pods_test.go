package bench

import (
	"math/rand/v2"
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

// BenchmarkPods creates pods in turn on three control planes: one with a default install and no
// toleratedBy, and two with no install. The third shows what two differ by when nothing differs.
func BenchmarkPods(b *testing.B) {
	binary := build(b)
	bare, installed, alike := harness.Own(b, binary), harness.Own(b, binary), harness.Own(b, binary)
	installed.Must(installed.Install())
	installed.Serve()
	installed.Policy(rules(manyRules))
	installed.AwaitGate("pool=p999")
	sides := []struct {
		harness.H
		took samples
	}{{H: bare}, {H: installed}, {H: alike}}
	const warmUp = 200
	random := rand.New(rand.NewPCG(1, 1))
	for range warmUp + 3000 {
		for _, i := range random.Perm(len(sides)) {
			side, pod := &sides[i], &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "p-"}, Spec: harness.PodSpec("")}
			side.took = append(side.took, timed(func() {
				_, err := side.Client.CoreV1().Pods("default").Create(b.Context(), pod, metav1.CreateOptions{})
				side.Must(err)
			}))
		}
	}
	of := func(i int) float64 { return sides[i].took[warmUp:].quantile(.5) }
	note("a pod, medians: no install %.2f ms, installed %.2f ms; a second control plane with no install %.2f", 1e3*of(0), 1e3*of(1), of(2)/of(0))
	report("creating a pod with no toleratedBy, against no install", of(1)/of(0), 1.02)
}

package bench

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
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

// idlePolicy is the least that can stand ready to judge pods.
const idlePolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: idle}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  matchConditions: [{name: never, expression: "false"}]
  validations: [{expression: "true"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: idle}
spec: {policyName: idle, validationActions: [Deny]}`

// BenchmarkPods creates pods in turn on three control planes: one with no install, one with
// a default install and no toleratedBy, and the floor, which has only the idlePolicy.
func BenchmarkPods(b *testing.B) {
	binary := build(b)
	bare, installed, least := harness.Own(b, binary), harness.Own(b, binary), harness.Own(b, binary)
	least.Apply(idlePolicy)
	installed.Must(installed.Install())
	installed.Serve()
	installed.Policy(rules(manyRules))
	// The API server matches no policy of ours in kube-system, so the second pair shows what the two differ by otherwise.
	sides := []struct {
		harness.H
		namespace string
		took      samples
	}{
		{H: bare, namespace: "default"}, {H: installed, namespace: "default"},
		{H: bare, namespace: "kube-system"}, {H: installed, namespace: "kube-system"},
		{H: least, namespace: "default"},
	}
	const warmUp = 200
	random := rand.New(rand.NewPCG(1, 1))
	for range warmUp + 1000 {
		for _, i := range random.Perm(len(sides)) {
			side, pod := &sides[i], &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "p-"}, Spec: harness.PodSpec("")}
			side.took = append(side.took, timed(func() {
				_, err := side.Client.CoreV1().Pods(side.namespace).Create(b.Context(), pod, metav1.CreateOptions{})
				side.Must(err)
			}))
		}
	}
	of := func(i int) float64 { return sides[i].took[warmUp:].quantile(.5) }
	require.Equal(b, "false", installed.Kubectl("get", "validatingadmissionpolicy", names.TolerationPolicy, "-ojsonpath={.spec.matchConditions[*].expression}"))
	note("a pod, medians: no install %.2f ms, installed %.2f ms; in kube-system the ratio is %.2f", 1e3*of(0), 1e3*of(1), of(3)/of(2))
	report("creating a pod with no toleratedBy, against no install", of(1)/of(0), 1.03)
	note("the floor: one admission policy whose condition is false, against no install: %.2f", of(4)/of(0))
}

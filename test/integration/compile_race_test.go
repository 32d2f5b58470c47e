package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// An older API server can crash when it compiles one admission policy's variables while it runs another's.
// See package celvariables. A policy with thousands of variables makes that likely within seconds.
func TestAdmissionPoliciesDoNotCrashAnAPIServerThatIsCompiling(t *testing.T) {
	if cluster.HasBirthPolicy() {
		t.Skip("Kubernetes 1.36 has fixed this")
	}
	h := alone(t)
	h.Policy("rules: [{name: gpu, nodeSelector: pool=gpu, taints: '" + gpu + "', toleratedBy: {namespaces: ml}}]")
	h.GoDown()
	h.WithoutBirthPolicy()
	h.Join(harness.Node("gpu", "pool=gpu"))
	h.AwaitHeld("gpu")
	dryRun := []string{metav1.DryRunAll}
	tolerant := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: harness.PodSpec("", corev1.Toleration{Operator: corev1.TolerationOpExists})}
	createPod := func(ctx context.Context) error {
		_, err := h.Client.CoreV1().Pods("default").Create(ctx, tolerant, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	openNode := func(ctx context.Context) error { return h.Open(ctx, "gpu", metav1.PatchOptions{DryRun: dryRun}) }
	harness.Eventually(h, true, func() bool { return apierrors.IsForbidden(createPod(t.Context())) })

	running, stop := context.WithCancel(t.Context())
	var load errgroup.Group
	defer func() {
		stop()
		require.NoError(t, load.Wait())
	}()
	for _, write := range []func(context.Context) error{createPod, openNode} {
		load.Go(func() error {
			for {
				err := write(running)
				if running.Err() != nil {
					return nil
				}
				if !apierrors.IsForbidden(err) {
					return fmt.Errorf("a write that an admission policy should refuse ended with: %w", err)
				}
			}
		})
	}

	h.Apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: other},
  spec: {policyName: other, validationActions: [Deny]}}`)
	for edit := range 5 {
		_, err := h.Cluster.Kubectl(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: other}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]},
  validations: [{expression: "false", message: edit %d}], variables: [%s]}}`,
			edit, repeated(5000, fmt.Sprint("{name: e", edit, `v%d, expression: "1"}`), ",")), "apply", "--server-side", "-f-")
		h.Must(err)
		harness.Eventually(h, true, func() bool {
			_, err := h.Client.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}}, metav1.CreateOptions{DryRun: dryRun})
			require.True(t, err == nil || apierrors.IsInvalid(err), err)
			return err != nil && strings.Contains(err.Error(), fmt.Sprint("edit ", edit))
		})
	}
}

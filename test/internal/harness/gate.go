package harness

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

// Gate returns the CEL that the replicas have written into the gate, or "" if there is none.
func (h H) Gate() string {
	return h.Kubectl("get", "validatingadmissionpolicy", names.Gate, "--ignore-not-found", "-ojsonpath={.spec.variables[*].expression}")
}

// AwaitGate waits until the gate has a text, such as a label's value.
func (h H) AwaitGate(text string) {
	h.T.Helper()
	h.AwaitText(text, h.Gate)
}

// Held reports whether the gate would refuse to let the node controller open a node.
// The API server takes up to a second to run a gate that has changed.
func (h H) Held(node string) bool {
	h.T.Helper()
	err := h.Open(h.T.Context(), node, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	held := err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+names.Gate+"'")
	require.True(h.T, held || err == nil, err)
	return held
}

// AwaitHeld waits until the gate holds a node.
func (h H) AwaitHeld(node string) {
	h.T.Helper()
	Eventually(h, true, func() bool { return h.Held(node) })
}

// GoDown begins an outage, once the API server runs the gate and the birth policy of the last call of Policy.
func (h H) GoDown() {
	h.T.Helper()
	probe := fmt.Sprint("probe:NoSchedule ", h.probes, " ")
	h.AwaitGate(probe)
	if cluster.HasBirthPolicy() {
		h.AwaitText(probe, func() string {
			return h.Kubectl("get", "mutatingadmissionpolicy", names.Birth, "--ignore-not-found", "-ojsonpath={.spec.variables[*].expression}")
		})
	}
	right := h.DryRun(Node("probe", ""))
	h.StopServing()
	// Any gate holds a node that has no taints, and only the latest lets one with the right ones open.
	for _, taints := range [][]string{nil, right} {
		node := Node("probe", "", taints...)
		node.Annotations = map[string]string{names.Ledger: `{"version":2,"node":"probe"}`}
		node.Status.Conditions = []corev1.NodeCondition{{ // It is past any timeout.
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Unix(1, 0), LastHeartbeatTime: metav1.Now(),
		}}
		h.Join(node)
		Eventually(h, taints == nil, func() bool { return h.Held("probe") })
		h.Must(h.Client.CoreV1().Nodes().Delete(h.T.Context(), "probe", metav1.DeleteOptions{}))
	}
}

// WithoutBirthPolicy takes its binding away until the test ends, so that the gate is tried on every version.
// Call it during an outage, since only then can it be seen that the API server has followed.
func (h H) WithoutBirthPolicy() {
	h.T.Helper()
	if !cluster.HasBirthPolicy() {
		return
	}
	h.Kubectl("delete", "mutatingadmissionpolicybinding", names.Birth)
	h.T.Cleanup(func() {
		h.Kubectl("apply", "--server-side", "-f", filepath.Join(cluster.Root(), "deploy", cluster.BirthBinding))
	})
	Eventually(h, 0, func() int { return len(h.DryRun(Node("probe", ""))) })
}

// AwaitBirthPolicy waits, during an outage, until the API server runs that of the last call of Policy.
func (h H) AwaitBirthPolicy() {
	h.T.Helper()
	Eventually(h, true, func() bool {
		return slices.Contains(h.DryRun(Node("probe", "")), fmt.Sprintf("probe=%d:NoSchedule", h.probes))
	})
}

package harness

import (
	"strings"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
)

// Gate returns the CEL that the leader has written into the gate.
func (h H) Gate() string {
	return h.Kubectl("get", "validatingadmissionpolicy", names.Gate, "-ojsonpath={.spec.validations[*].expression}")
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

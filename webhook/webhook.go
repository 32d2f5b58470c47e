// Package webhook is taintkeeper's admission edge: a request comes in, the
// planner is asked, and a patch or a denial goes out and is audited.
//
// It makes no API call for a Node.
package webhook

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/internal/common/impact"
	"github.com/taintkeeper/taintkeeper/internal/common/replicas"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Options connects the webhooks to the rest of the process. Every function is
// called during admission. All but Review must answer from memory.
type Options struct {
	// Policy returns the policy in force, which is never nil.
	Policy  func() *policy.Policy
	Sources policy.Sources
	// SealKeys returns the keys that the replicas share. The first one seals.
	SealKeys func() [][]byte
	Audit    func(audit.Record)
	Log      *slog.Logger
	// World, if set, takes the place of Sources and the system's clock.
	World func() planner.World
	// State, if set, is what the replica tells a probe of itself.
	State func() replicas.State
	// Review compares a proposed policy with the one that it would replace, before ctx ends.
	Review func(ctx context.Context, proposed, current *policy.Policy) impact.Review
	// Replaced, if set, reports whether a later version of the node is known to be stored.
	Replaced func(*corev1.Node) bool
}

// Register sets up the three handlers. Calls must come to them through an [Entrance].
func Register(server ctrlwebhook.Server, o Options) {
	server.Register(mutatePath, handle("mutate", o.Log, o.mutate))
	server.Register(validatePath, handle("validate", o.Log, o.validate))
	server.Register(policyPath, handle("policy", o.Log, o.validatePolicy))
}

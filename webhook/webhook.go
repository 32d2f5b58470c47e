// Package webhook is taintkeeper's admission edge: a request comes in, the
// planner is asked, and a patch or a denial goes out and is audited.
//
// It makes no API call. It is wired up by "taintkeeper serve", and unlike
// package policy it is not meant for other programs.
package webhook

import (
	"context"
	"log/slog"

	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Options connects the webhooks to the rest of the process. Every function is
// called during admission, and must answer from memory.
type Options struct {
	// Policy returns the policy in force, which is never nil.
	Policy  func() *policy.Policy
	Sources policy.Sources
	// SealKeys returns the keys that the replicas share. The first one seals.
	SealKeys func() [][]byte
	Audit    func(audit.Record)
	// Preview says in a few lines what a proposed policy will do, before ctx ends.
	Preview func(ctx context.Context, proposed *policy.Policy) []string
	Log     *slog.Logger
}

// Register serves the three webhooks at the paths that the chart names.
func Register(server ctrlwebhook.Server, o Options) {
	server.Register("/mutate-node", handle("mutate", o.Log, o.mutate))
	server.Register("/validate-node", handle("validate", o.Log, o.validate))
	server.Register("/validate-policy", handle("policy", o.Log, o.validatePolicy))
}

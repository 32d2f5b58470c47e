// Package webhook is taintkeeper's admission edge: a request comes in, the
// planner is asked, and a patch or a denial goes out and is audited.
//
// It makes no API call for a Node, except to learn whether a denial is of an old copy.
package webhook

import (
	"context"
	"log/slog"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Options connects the webhooks to the rest of the process. Every field must be set. The functions are
// called during admission, and all but Review and Replaced must answer from memory.
type Options struct {
	// Policy returns the policy in force, which is never nil.
	Policy func() *policy.Policy
	World  func() planner.World
	// SealKeys returns the keys that the replicas share. The first one seals.
	SealKeys func() [][]byte
	// Replaced starts to find out whether a later version of the node is stored, and
	// returns a function that waits for the answer.
	Replaced func(*corev1.Node) func() bool
	// State is what the replica tells a probe of itself.
	State func() *metav1.StatusDetails
	// Review compares a proposed policy with the one that it would replace, before ctx ends.
	Review func(ctx context.Context, proposed, current *policy.Policy) impact.Review
	Audit  func(audit.Record)
	Log    *slog.Logger
}

// Handlers returns the handlers. Calls must come to them through an [Entrance].
func Handlers(o Options) http.Handler {
	// controller-runtime routes the calls, and counts and times them in its usual metrics.
	server := ctrlwebhook.NewServer(ctrlwebhook.Options{})
	server.Register(mutatePath, handle("mutate", o.Log, o.mutate))
	server.Register(validatePath, handle("validate", o.Log, o.validate))
	server.Register(policyPath, handle("policy", o.Log, o.validatePolicy))
	server.Register(teamPath, handle("team", o.Log, o.validateTeam))
	return server.WebhookMux()
}

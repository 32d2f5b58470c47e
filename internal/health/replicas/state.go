// Package replicas is how a command learns what the running replicas hold.
//
// It asks through the API server, with a dry run that the policy webhook refuses
// with the replica's state attached. That works for a replica that cannot itself
// reach the API server, and finds exactly the replicas that admission uses.
package replicas

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// State is what one replica says of itself.
type State struct {
	Name string `json:"name"`
	// Node is empty for a replica that runs outside the cluster.
	Node string `json:"node"`
	// Policy is the hash of the policy that it enforces, or "" if it has none.
	Policy string `json:"policy"`
	// Whole is the ID of that policy, if teams' policies are joined to it.
	Whole  string `json:"whole,omitempty"`
	Paused bool   `json:"paused,omitempty"`
	// StalenessSeconds is the time since it last confirmed that policy with the API server.
	StalenessSeconds int64           `json:"stalenessSeconds"`
	Sources          []SourceFailure `json:"failingSources,omitempty"`
	// Workloads says why it cannot use each DaemonSet, the CSINodes or drain.
	Workloads map[string]string `json:"failingWorkloads,omitempty"`
	// Reading is whether some of those have only not answered yet.
	Reading bool `json:"reading,omitempty"`
}

// ID is that of the policy that it enforces.
func (s State) ID() string { return cmp.Or(s.Whole, s.Policy) }

// Staleness is StalenessSeconds as a duration.
func (s State) Staleness() time.Duration { return time.Duration(s.StalenessSeconds) * time.Second }

// SourceFailure is a source that a replica cannot read.
type SourceFailure struct {
	Source policy.Source `json:"source"`
	Error  string        `json:"error"`
	// Forbidden is whether the API server refused the replica.
	Forbidden bool `json:"forbidden,omitempty"`
}

// SourceFailures lists the first few failures, in a stable order.
func SourceFailures(failures map[policy.Source]error) []SourceFailure {
	var all []SourceFailure
	for source, err := range failures {
		all = append(all, SourceFailure{source, plaintext.Clip(err.Error(), 400), apierrors.IsForbidden(err)})
	}
	slices.SortFunc(all, func(a, b SourceFailure) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return all[:min(len(all), 30)]
}

const stateCause metav1.CauseType = "TaintkeeperReplica"

// Details wraps the state for a denial, which is the only reply that the API server passes on whole.
func (s State) Details() *metav1.StatusDetails {
	text, _ := json.Marshal(s) // Strings and numbers cannot fail to encode.
	return &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: stateCause, Message: string(text)}}}
}

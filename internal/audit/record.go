// Package audit records what taintkeeper decided, in its JSON log and as Events.
package audit

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/policy"
)

// Decision says what became of a write.
type Decision string

// The decisions. Only Denied is final: the API server may still refuse or retry
// a write that has any other record.
const (
	Denied     Decision = "denied"
	Released   Decision = "released"
	Mutated    Decision = "mutated"
	Backfilled Decision = "backfilled"
	Warned     Decision = "warned"
)

// Decisions lists them all.
var Decisions = []Decision{Denied, Released, Mutated, Backfilled, Warned}

// Keys of the annotations that a denial adds to the API server's audit log,
// which puts the webhook's name and a slash before each.
const (
	AnnotationDecision = "decision"
	AnnotationReason   = "reason"
	AnnotationPolicy   = "policy"
	AnnotationChanges  = "changes"
)

// Record is one line of the log.
type Record struct {
	Time       time.Time `json:"time"`
	Decision   Decision  `json:"decision"`
	Node       string    `json:"node"`
	User       string    `json:"user"`
	Groups     []string  `json:"groups"`
	Operation  string    `json:"operation"`
	RequestUID string    `json:"requestUID"`
	DryRun     bool      `json:"dryRun"`
	Policy     string    `json:"policy"`
	// Changes is about taints only.
	Changes      []policy.Change `json:"changes"`
	LabelChanges []policy.Change `json:"labelChanges,omitempty"`
	Reason       policy.Reason   `json:"reason,omitempty"`
	Message      string          `json:"message,omitempty"`

	NodeUID types.UID `json:"-"`
}

// With returns the record with a decision and its changes.
func (r Record) With(decision Decision, changes []policy.Change) Record {
	r.Decision, r.Changes, r.LabelChanges = decision, []policy.Change{}, nil
	if r.Groups == nil {
		r.Groups = []string{}
	}
	for _, c := range changes {
		if c.Label != "" {
			r.LabelChanges = append(r.LabelChanges, c)
		} else {
			r.Changes = append(r.Changes, c)
		}
	}
	return r
}

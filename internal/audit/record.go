// Package audit records what taintkeeper decided, in its JSON log and as Events.
package audit

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Decision says what became of a write.
type Decision string

// The decisions. Only the two denials are final: the API server may still refuse or retry
// a write that has any other record.
const (
	Denied     Decision = "denied"
	Released   Decision = "released"
	Mutated    Decision = "mutated"
	Backfilled Decision = "backfilled"
	Warned     Decision = "warned"
	// Allowed is an addition that needed an allowed actor, or that is for a limited time.
	Allowed Decision = "allowed"
	// Ended is the end of a release or of a timed taint.
	Ended Decision = "ended"
	// Relabelled is a relabel that left a protected taint behind.
	Relabelled Decision = "relabelled"
	// Lost is a protected taint that the leader found gone or changed, by a write that no webhook saw.
	Lost Decision = "lost"

	PolicyChanged Decision = "policy-changed"
	PolicyDenied  Decision = "policy-denied"
)

// Decisions lists them all.
var Decisions = []Decision{
	Denied, Released, Mutated, Backfilled, Warned, Allowed, Ended, Relabelled, Lost, PolicyChanged, PolicyDenied,
}

// IsDenial reports whether the write was refused.
func (d Decision) IsDenial() bool { return d == Denied || d == PolicyDenied }

// OfPolicy reports whether the write was an edit of the policy.
func (d Decision) OfPolicy() bool { return d == PolicyChanged || d == PolicyDenied }

// What a Warn rule would have done.
const (
	// WouldDeny means that the record's changes are the user's, and were let through.
	WouldDeny = "deny"
	// WouldChange means that they are the rule's, and were not made.
	WouldChange = "change"
)

// Keys of the annotations that a denial adds to the API server's audit log,
// which puts the webhook's name and a slash before each.
const (
	AnnotationDecision = "decision"
	AnnotationReason   = "reason"
	AnnotationPolicy   = "policy"
	AnnotationChanges  = "changes"
	AnnotationPrevious = "previous"
	AnnotationTeam     = "team"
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
	// Policy is the hash of the policy that decided or, for an edit of the policy, of the new text.
	Policy string `json:"policy"`
	// Previous is the hash that an edit of the policy replaces.
	Previous string `json:"previous,omitempty"`
	// Team is the one whose policy was edited, or the first whose rule or guard is behind a change.
	Team string `json:"team,omitempty"`
	// Changes is about taints only.
	Changes      []planner.Change `json:"changes"`
	LabelChanges []planner.Change `json:"labelChanges,omitempty"`
	Reason       planner.Reason   `json:"reason,omitempty"`
	Message      string           `json:"message,omitempty"`
	// Pod is NAMESPACE/NAME of a pod that was refused for a toleration. Only the API server logs that.
	Pod string `json:"pod,omitempty"`
	// Would is set on a record of Warn mode.
	Would string `json:"would,omitempty"`
	// ResourceVersion is that of the node as a denial judged it, and Stale whether
	// that had been replaced already. The API server then tries the write again.
	ResourceVersion string `json:"resourceVersion,omitempty"`
	Stale           bool   `json:"stale,omitzero"`
	// Count and First are set on a record from the journal that stands for several. Time is then the last one's.
	Count int       `json:"count,omitzero"`
	First time.Time `json:"first,omitzero"`

	// Object is, for an admitted edit of the policy, the [Fingerprint] of the ConfigMap that it would store.
	Object string `json:"-"`
	// These are for Events.
	NodeUID types.UID      `json:"-"`
	Notes   []planner.Note `json:"-"`
}

// Fingerprint is the same for an object as it was admitted and as it is stored. It tells like
// edits apart as far as their metadata does.
func Fingerprint(object metav1.Object) string {
	digest := sha256.New()
	_, _ = fmt.Fprintf(digest, "%q %q %q", object.GetUID(), object.GetLabels(), object.GetAnnotations())
	for _, e := range object.GetManagedFields() {
		_, _ = fmt.Fprintf(digest, " %q %q %d", e.Manager, e.Operation, ptr.Deref(e.Time, metav1.Time{}).Unix())
	}
	return string(digest.Sum(nil))
}

// With returns the record with a decision and its changes.
func (r Record) With(decision Decision, changes []planner.Change) Record {
	r.Decision, r.Changes, r.LabelChanges = decision, []planner.Change{}, nil
	if r.Groups == nil {
		r.Groups = []string{}
	}
	for _, c := range changes {
		if c.IsLabel() {
			r.LabelChanges = append(r.LabelChanges, c)
		} else {
			r.Changes = append(r.Changes, c)
		}
	}
	return r
}

// Under returns the record with the Team that its changes have under a policy.
func (r Record) Under(p *policy.Policy) Record {
	for _, c := range slices.Concat(r.Changes, r.LabelChanges) {
		r.Team = cmp.Or(r.Team, p.TeamOf(c.By.Name))
	}
	return r
}

func isBy(team string) func(planner.Change) bool {
	return func(c planner.Change) bool { return strings.HasPrefix(c.By.Name, team+"/") }
}

// Concerns reports whether the record is about a team, among others.
func (r Record) Concerns(team string) bool {
	return r.Team == team || slices.ContainsFunc(slices.Concat(r.Changes, r.LabelChanges), isBy(team))
}

// OnlyOfTeam reports whether the record is about one team and nobody else.
func (r Record) OnlyOfTeam() bool {
	return r.Team != "" && len(slices.DeleteFunc(slices.Concat(r.Changes, r.LabelChanges), isBy(r.Team))) == 0
}

// Lasting reports whether the journal keeps the record. Of the changes that the policy makes,
// it keeps only those that have a reason: they take somebody else's taint away, or are about a protected one.
func (r Record) Lasting() bool {
	return r.Reason != "" || !slices.Contains([]Decision{Mutated, Backfilled, Warned}, r.Decision)
}

// ByPolicy reports whether the record is of a kind that one edit of the policy can make for every node.
func (r Record) ByPolicy() bool {
	return slices.Contains([]Decision{Mutated, Backfilled, Ended}, r.Decision)
}

// Attempt identifies who tried to do what to which node.
func (r Record) Attempt() string {
	var changes []string
	for _, c := range r.Changes {
		changes = append(changes, c.String()+" "+c.Taint.Value)
	}
	// A denial lists a change once for each rule that refuses it.
	return fmt.Sprintf("%q %q %q", r.User, r.Node, slices.Compact(changes))
}

// Repeat is the same for records that say the same thing at different times.
func (r Record) Repeat() string {
	key := fmt.Sprintf("%s %s %t %s", r.Decision, r.Reason, r.DryRun, r.Attempt())
	if r.Decision.OfPolicy() {
		key += " " + r.Team + " " + r.Policy + " " + r.Previous
	}
	if !r.Decision.IsDenial() {
		key += " " + r.Message
	}
	return key
}

// Clipped returns the record with every text and list cut to a length that only abuse exceeds.
func (r Record) Clipped() Record {
	r.User, r.Message = plaintext.Clip(r.User, 500), plaintext.Clip(r.Message, 600)
	r.Changes, r.LabelChanges = r.Changes[:min(len(r.Changes), 20)], r.LabelChanges[:min(len(r.LabelChanges), 20)]
	r.Groups = slices.Clone(r.Groups[:min(len(r.Groups), 20)])
	for i, group := range r.Groups {
		r.Groups[i] = plaintext.Clip(group, 200)
	}
	return r
}

// Summary says in a line what happened.
func (r Record) Summary() string {
	var changes []string
	for _, c := range slices.Concat(r.Changes, r.LabelChanges) {
		changes = append(changes, strings.TrimSuffix(fmt.Sprintf("%s (%s)", c, c.By.Name), " ()"))
	}
	what := strings.Join(changes, ", ")
	switch {
	case r.Decision.OfPolicy():
		whose := "policy"
		if r.Team != "" {
			whose = "policy of team " + r.Team + ","
		}
		what = whose + " " + cmp.Or(r.Previous, "none") + " to " + cmp.Or(r.Policy, "none")
		return strings.TrimSuffix(what+": "+plaintext.Clip(r.Message, 120), ": ")
	case r.Pod != "":
		return "pod " + r.Pod + ": " + cmp.Or(what, r.Message)
	case r.Would == WouldDeny:
		return "admitted, but a Warn rule would deny: " + what
	case r.Decision == Warned:
		return "not done, but a Warn rule would: " + what
	case what != "" && r.Message != "" && !r.Decision.IsDenial():
		return what + ": " + r.Message
	default:
		return cmp.Or(what, plaintext.Clip(r.Message, 120), "the ledger only")
	}
}

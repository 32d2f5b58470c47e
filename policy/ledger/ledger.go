// Package ledger is what taintkeeper records on a Node that the node itself cannot
// show, and the annotations that store it.
package ledger

import (
	"errors"
	"maps"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Ledger is the record of one node. Its maps are shared by copies, so use Clone before changing them.
type Ledger struct {
	Stamp        Stamp
	Initializing bool
	// Entries is keyed by taint or, with no effect, by label.
	Entries map[taint.ID]Entry
	// Rules holds how far a rule has come on the node, where that takes time. A rule
	// can have a record here while none of its taints is on the node.
	Rules map[string]Record
	// Absent holds the taints that rules have taken off. It is replaced, and never changed.
	Absent map[taint.ID]Absent
	// Guarded holds the patterns of the taints whose addition a guard
	// restricts, as KEY:EFFECT or KEY:*, joined by commas.
	Guarded string

	// Own is whether the node holds a readable ledger that was written for it.
	Own bool
	// Provisional is whether the birth policy wrote it for this node, and no replica has replaced it yet.
	Provisional bool
	// Unfinished is whether the node has its birth taint, and the mutating webhook missed its registration or the end
	// of its initialization. The node is still to get what it would have got then.
	Unfinished bool
	// Lost holds the entries of protected taints that a write which no webhook saw has removed or changed.
	Lost map[taint.ID]Entry
	// Problem is why the stored ledger, or a part of it, could not be used.
	Problem error

	// unknown holds fields that a later release added.
	unknown jsontext.Value
}

// ErrNewer is the problem of a ledger in a format that this release must not rewrite.
var ErrNewer = errors.New("the ledger was written by a newer taintkeeper, and is left as it is")

// Clone returns a ledger whose maps can be changed.
func (l Ledger) Clone() Ledger {
	entries := make(map[taint.ID]Entry, len(l.Entries)+1)
	maps.Copy(entries, l.Entries)
	l.Entries, l.Rules = entries, maps.Clone(l.Rules)
	return l
}

// New reports whether the node is initializing or unfinished, as opposed to running.
func (l Ledger) New() bool { return l.Initializing || l.Unfinished }

// Len counts the ledger's records of taints, labels and rules.
func (l Ledger) Len() int { return len(l.Entries) + len(l.Rules) + len(l.Absent) }

// Empty reports whether the ledger says nothing of any taint, label, rule or guard.
func (l Ledger) Empty() bool { return l.Len() == 0 && l.Guarded == "" }

// Mentions reports whether any record is of a rule whose name passes a test.
func (l Ledger) Mentions(test func(rule string) bool) (found bool) {
	for _, e := range l.Entries {
		found = found || test(e.Rule)
	}
	for _, r := range l.Rules {
		found = found || test(r.Rule)
	}
	for _, a := range l.Absent {
		found = found || test(a.Rule)
	}
	return found
}

// State says where a taint or label stands. docs/how-it-works.md draws the moves between them.
type State int

// The states of an [Entry].
const (
	// On means that it is on the node, or for a mark with no entry that nothing is known.
	On State = iota
	// Revalued means that an allowed actor changed its value, which is left so.
	Revalued
	// Released means that an allowed actor removed it, and it is not put back.
	Released
	// Spent means that it was taken off an initializing node, and is not given again.
	Spent
)

// Origin says how a mark came to be ours, and so what happens when its rule ends.
type Origin string

// The origins of an [Entry].
const (
	Foreign  Origin = ""         // It is not ours, and stays.
	Added    Origin = "added"    // It goes.
	Overrode Origin = "overrode" // Previous comes back.
	Adopted  Origin = "adopted"  // It goes, but selection still sees Previous.
)

// Entry is the record of one taint or label.
type Entry struct {
	State State `json:"-"`
	// Value is as the mutating webhook last left it.
	Value    string `json:"value,omitempty"`
	Rule     string `json:"rule,omitempty"`
	Origin   Origin `json:"origin,omitempty"`
	Previous string `json:"previous,omitempty"`
	// Matched holds what each selection with a say in the taint matched.
	Matched []Matched `json:"matched,omitempty"`
	// Once is whether an OnInitialization rule has given it, so that it is not given again, nor removed.
	Once bool `json:"once,omitzero"`
	// GoesWithRule is whether it is removed all the same when that rule ends.
	GoesWithRule bool `json:"until,omitzero"`
	// Replaces is whether it stands where an OnInitialization taint was taken off, which is not to be given again.
	// It is kept only while the node initializes.
	Replaces bool `json:"replaces,omitzero"`
	// Adopts is whether its rule has existing: Adopt.
	// It is kept only on Karpenter's nodes, where the taint then goes even if the pool declares it.
	Adopts bool `json:"adopts,omitzero"`
	// Sourced is whether it came from a source object, and not from the rule's own text.
	Sourced bool `json:"sourced,omitzero"`
	// WarnOnly is whether its rule has been switched to Warn.
	WarnOnly bool `json:"dormant,omitzero"`
	// Evicted is whether backfill gave this NoExecute taint to a running node.
	Evicted bool `json:"evicted,omitzero"`
	// Release counts in the states Revalued and Released.
	Release Exception `json:"-"`
	// Timer is set on a taint that somebody added with a reason or an end.
	Timer Exception `json:"timer,omitzero"`
	// Given is how a taint of ours came to the node. Relabel is what has since left it behind, if it is protected.
	Given   Cause `json:"given,omitzero"`
	Relabel Cause `json:"relabel,omitzero"`
	// Protected is stored as the annotation that the lock reads.
	Protected bool `json:"-"`

	unknown jsontext.Value
}

// Absent is a taint of somebody else's that a rule keeps off the node.
type Absent struct {
	Value string `json:"value,omitempty"`
	Rule  string `json:"rule"`
	// Adopted is whether it stays off when the rule ends.
	Adopted bool           `json:"adopted,omitzero"`
	Unknown jsontext.Value `json:",embed"`
}

// Cause is the write behind something. It is only for people to read, so losing it changes no taint.
type Cause struct {
	// At is a Unix time.
	At int64 `json:"at"`
	// By is the user whose write called for it. It is empty if that write only carried out what was due.
	By string `json:"by,omitempty"`
	// Policy is the hash of the policy in force.
	Policy string `json:"policy,omitempty"`
	// Birth is whether the node was registering.
	Birth bool `json:"birth,omitzero"`
}

// Exception says who made a release or set a timer, when and why.
type Exception struct {
	By     string    `json:"by"`
	At     time.Time `json:"at"`
	Until  time.Time `json:"until,omitzero"`
	Reason string    `json:"reason,omitempty"`
	// Groups holds those of whoever set a timer, since it is judged again when it runs out.
	Groups []string `json:"groups,omitempty"`
	// Removed is how State is stored. Nothing but the codec uses it.
	Removed bool           `json:"removed,omitzero"`
	Unknown jsontext.Value `json:",embed"`
}

// IsSet reports whether there is an exception at all.
func (g Exception) IsSet() bool { return !g.At.IsZero() }

// Ends reports whether there is an exception, and it has an end of its own.
func (g Exception) Ends() bool { return !g.Until.IsZero() }

// Record is how far one behavior of a rule has come on a node.
type Record struct {
	// Rule is the rule's name, which its key in Ledger.Rules need not be.
	Rule  string    `json:"rule"`
	Phase string    `json:"phase"`
	Since time.Time `json:"since,omitzero"`
	// Memory holds all further fields, which only that behavior reads.
	Memory jsontext.Value `json:",embed"`
}

// Ours reports whether taintkeeper owns the mark.
func (e Entry) Ours() bool { return e.Origin != Foreign }

// WasGivenOnce reports whether the node has had the taint that an OnInitialization rule would give it.
func (e Entry) WasGivenOnce() bool { return e.Once || e.Replaces }

// WorthKeeping reports whether the ledger must hold the entry, given whether its mark is on the node.
func (e Entry) WorthKeeping(present bool) bool {
	onNodeForUs := present && (e.Ours() || e.Timer.IsSet())
	return onNodeForUs || e.Protected || e.State != On || e.Once
}

// Gone reports whether the entry is of a mark that has been taken off the node.
func (e Entry) Gone() bool { return e.State == Released || e.State == Spent }

// HasRelease reports whether an allowed removal or change stands.
func (e Entry) HasRelease() bool { return e.State == Released || e.State == Revalued }

// WithoutRelease returns the entry with any release ended.
func (e Entry) WithoutRelease() Entry {
	e.State, e.Release = On, Exception{}
	return e
}

// Disowned returns the entry of a mark that taintkeeper no longer owns.
func (e Entry) Disowned() Entry {
	return Entry{
		Value: e.Value, Rule: e.Rule, Matched: e.Matched, Once: e.WasGivenOnce(),
		Timer: e.Timer, Protected: e.Protected, unknown: e.unknown,
	}
}

// AfterRemoval returns the entry without the value that the mark had before it was ours.
func (e Entry) AfterRemoval() Entry {
	if e.Ours() {
		e.Origin, e.Previous = Added, ""
	}
	return e
}

// Stamp says where, in which format and under which policy a ledger was written. A new stamp is
// no reason to write a node.
type Stamp struct {
	// Version is that of the format. No later format may change this field, or any other of a Stamp.
	Version int `json:"version"`
	// Node is the Node's UID. At creation there is none yet, so it is the name, and Born, the Unix time, tells this
	// Node from a later one of that name. The birth policy has no clock, and leaves Born out.
	Node string `json:"node"`
	Born int64  `json:"born,omitzero"`
	// Revision is a resourceVersion of the policy ConfigMap, and can be compared with no other.
	Revision uint64 `json:"revision,omitzero"`
	// Joined is the same for the latest of the teams' policies, which are stored apart.
	Joined uint64 `json:"joined,omitzero"`
}

// birthSlack covers the rest of a create's admission, and some clock skew. A
// ledger that misses it is only stamped anew.
const birthSlack = 3

// IsOfNode reports whether a replica or the birth policy wrote the ledger for the node that holds it.
func (l Ledger) IsOfNode() bool { return l.Own || l.Provisional }

func (s Stamp) hasUIDOf(node *corev1.Node) bool { return s.Node != "" && s.Node == string(node.UID) }

func (s Stamp) isProvisionalFor(node *corev1.Node) bool {
	return s.Node != "" && s.Node == node.Name && s.Born == 0 && !s.hasUIDOf(node)
}

func (s Stamp) isFor(node *corev1.Node) bool {
	bornAs := s.Node == node.Name && node.CreationTimestamp.Unix() <= s.Born+birthSlack
	return bornAs || s.hasUIDOf(node)
}

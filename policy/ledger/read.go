package ledger

import (
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Read returns a stored node's ledger, without the entries that do not match the
// node. Those were outdated by a write that no webhook saw, or were brought along
// by a node that registered during an outage.
func Read(node *corev1.Node) Ledger {
	l := Decode(node.Annotations)
	newer, forNode := errors.Is(l.Problem, ErrNewer), l.Stamp.isFor(node)
	if newer && !forNode {
		l = unreadable(errors.New("it is in an unknown format, and was not written for this node"))
	}
	l.Own, l.Provisional = forNode && !newer, l.Stamp.isProvisionalFor(node)
	if !l.Own {
		l.Stamp.Revision, l.Stamp.Joined = 0, 0
		l.Initializing, l.Rules, l.Absent = true, nil, nil
	}
	endedUnseen := l.Initializing && !taint.Starting(node.Spec.Taints)
	if endedUnseen {
		l.Initializing = false
	}
	missed := !forNode || l.Own && endedUnseen
	l.Unfinished = missed && taint.Unopened(node.Spec.Taints, node.CreationTimestamp.Time)

	for id, e := range l.Entries {
		// A release or a timer counts only for the Node that it was made on.
		if !l.Stamp.hasUIDOf(node) {
			e = e.WithoutRelease()
			e.Timer = Exception{}
		}
		if !l.Own {
			e.Given, e.Relabel = Cause{}, Cause{}
		}
		if l.Provisional && e.Ours() {
			e.Given = Cause{At: node.CreationTimestamp.Unix(), Birth: true}
		}
		value, present := valueOn(node, id)
		if asRecorded := present && value == e.Value; e.Protected && !asRecorded && l.IsOfNode() {
			if l.Lost == nil {
				l.Lost = map[taint.ID]Entry{}
			}
			l.Lost[id] = e
		}
		switch {
		case present:
			l.Entries[id] = e.foundWith(value, id)
		case e.State == Released:
		case e.WasGivenOnce() && l.IsOfNode() && l.New():
			l.Entries[id] = Entry{State: Spent, Once: true, unknown: e.unknown}
		default:
			delete(l.Entries, id)
		}
	}
	return l
}

// foundWith returns the entry of a mark that is on the node with the given value.
func (e Entry) foundWith(value string, id taint.ID) Entry {
	switch {
	case value == e.Value && e.State != Released:
		return e
	case id.Effect == "": // Somebody else now sets the label.
		return Entry{Value: value}
	default: // The taint has been put back or changed, but it is still the same taint.
		e.Value = value
		return e.WithoutRelease()
	}
}

// Brought returns what counts of a ledger in a request to create a node: which of
// its marks came from taintkeeper, what they replaced, and what was taken off. Such a ledger is from
// the birth policy, from an earlier call in the same request, or from a backup.
func Brought(node *corev1.Node) Ledger {
	brought := Decode(node.Annotations)
	l := Ledger{Initializing: true, Entries: map[taint.ID]Entry{}, Absent: brought.Absent}
	l.Provisional = brought.Stamp.isProvisionalFor(node)
	for id, e := range brought.Entries {
		if value, present := valueOn(node, id); present && value == e.Value && e.Ours() {
			l.Entries[id] = Entry{
				Value: value, Rule: e.Rule, Origin: e.Origin, Previous: e.Previous, Sourced: e.Sourced,
			}
		}
	}
	return l
}

func valueOn(node *corev1.Node, id taint.ID) (value string, present bool) {
	if id.Effect == "" {
		value, present = node.Labels[id.Key]
		return value, present
	}
	if i := taint.Index(node.Spec.Taints, id); i >= 0 {
		return node.Spec.Taints[i].Value, true
	}
	return "", false
}

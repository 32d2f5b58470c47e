package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// A node with its birth taint has never been open to ordinary pods. If the mutating webhook missed the node's
// registration, or the end of its initialization, the node is unfinished. The next write that the webhook sees gives
// the node what it missed. That write changes the ledger, so it passes the gate, and so does every later write.

// Gate tells of the gate as it is written, which may hold more nodes than the policy calls for.
type Gate interface {
	// Widens reports whether the gate holds a node with this name and these labels
	// in place of a rule that is too large for it.
	Widens(name string, set labels.Set) bool
}

// gates reports whether the gate holds a node with this name and these labels until the webhook has seen it.
func gates(p *policy.Policy, world World, name string, set labels.Set) bool {
	return p.Closes(name, set) || world.Gate != nil && world.Gate.Widens(name, set)
}

func unopened(node *corev1.Node) bool {
	return taint.Unopened(node.Spec.Taints, node.CreationTimestamp.Time)
}

// beforeBirthPolicy undoes the birth policy's work on a registration, so that the webhook does it again.
// The result and its audit record are then the same whether the birth policy is current, out of date or missing.
func beforeBirthPolicy(node *corev1.Node, brought ledger.Ledger) *corev1.Node {
	return nodeWith(node, state{marksOf(node), brought}.withoutEntries(), withoutOurs(node.Annotations))
}

// awaitsFinishing reports whether a stored node is closed until the mutating webhook has seen it.
func awaitsFinishing(node *corev1.Node) bool {
	return Unfinished(node) || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == names.PendingTaint
	})
}

// mustRecordBirth reports whether the node needs a ledger, even an empty one, so that it does not pass for unfinished.
func mustRecordBirth(r request, stored ledger.Ledger, after *version) bool {
	old, created := r.write.Old, r.world.Now
	if old != nil {
		created = old.CreationTimestamp.Time
	}
	staysUnopened := taint.Unopened(after.marks.Taints, created)
	switch {
	case old == nil && !staysUnopened:
		return false
	case old == nil || stored.Unfinished:
	case staysUnopened: // The node has been finished, or is running and has been given a copy of the birth taint.
		return true
	case stored.Initializing && !taint.Starting(after.marks.Taints) && r.touch == nil:
		// The gate looks at a provisioner's write too.
		return !ledger.Present(old.Annotations) && gates(r.policy, r.world, old.Name, after.marks.Labels)
	default:
		return false
	}
	if r.touch != nil && r.touch.Open {
		return true
	}
	for _, d := range after.Demands {
		if staysUnopened && d.once() != nil { // The ledger must show that the taint has been given once.
			return true
		}
	}
	return gates(r.policy, r.world, r.write.New.Name, after.marks.Labels)
}

// gateStatus says that the gate holds a stored node, if it covers the node and has not given way.
// due is what a touch changes.
func gateStatus(r request, due []Change) []Status {
	node := r.write.Old
	if !Unfinished(node) || crowded(node.Annotations) || !gates(r.policy, r.world, node.Name, node.Labels) {
		return nil
	}
	// A node that has had its taints is held only if labels that arrived later call for more taints.
	i := slices.IndexFunc(due, func(c Change) bool { return c.Action != Remove && policy.Closes(c.Taint.Effect) })
	if l := ledger.Read(node); i < 0 && l.IsOfNode() {
		return nil
	}
	s := Status{
		State: Gated, Message: "the gate keeps the node closed until it has its taints",
		Since: node.CreationTimestamp.UTC(),
	}
	if i >= 0 {
		s.Rule, s.Message = due[i].By, "has the gate keep the node closed until backfill has given it its taints"
	}
	return []Status{s}
}

// GateHolds reports whether the gate would hold a stored node, if it covered every node.
func GateHolds(p *policy.Policy, world World, node *corev1.Node) bool {
	return Unfinished(node) && gateStatus(touchOf(p, world, node, nil), PlanNode(p, world, node).Changes) != nil
}

// Unfinished reports whether a stored node has its birth taint, and is
// still to get what it would have got as it joined.
func Unfinished(node *corev1.Node) bool { return unopened(node) && ledger.Read(node).Unfinished }

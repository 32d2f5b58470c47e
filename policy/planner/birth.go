package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// A node with its birth taint has never been open to ordinary pods. If it has no ledger
// either, it is unfinished: any write that the mutating webhook sees gives it what it would
// have got at registration. The ledger then shows that this was done, and the gate lets the node open.

// awaitsFinishing reports whether a stored node is closed until the mutating webhook has seen it.
func awaitsFinishing(node *corev1.Node) bool {
	return Unfinished(node) || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == names.PendingTaint })
}

// mustRecordBirth reports whether the node needs a ledger, even an empty one, so that it does not pass for unfinished.
func mustRecordBirth(r request, stored ledger.Ledger, after *version) bool {
	unopened := taint.Unopened(after.marks.taints)
	isNew := r.write.Old == nil || stored.Unfinished
	if !isNew {
		// It has been finished, or is a running node that somebody gives a taint just like the birth taint.
		return unopened
	}
	if !unopened && r.write.Old == nil {
		return false
	}
	if r.touch != nil && r.touch.Open {
		return true
	}
	for _, d := range after.demands {
		if unopened && d.once() != nil { // Once its agent has taken it off, it must not be given again.
			return true
		}
	}
	return r.policy.Gates(r.write.New.Name, after.marks.labels)
}

// Gated reports whether the gate holds a stored node, if it covers the node and has not given way.
func Gated(p *policy.Policy, node *corev1.Node) bool {
	return Unfinished(node) && !crowded(node.Annotations) && p.Gates(node.Name, node.Labels)
}

// Unfinished reports whether a stored node has its birth taint and no ledger of its own.
func Unfinished(node *corev1.Node) bool {
	return taint.Unopened(node.Spec.Taints) && ledger.Read(node).Unfinished
}

package simulation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// This file is what the model knows of absent.

func (m *model) keepsOff(node *corev1.Node, id string) func(rule) bool {
	return func(r rule) bool { return r.absent && r.taint == id && !r.warn && m.holds(r, node) == yes }
}

func (m *model) mayKeepOff(node *corev1.Node, id string) bool {
	return slices.ContainsFunc(m.inPlay(), m.keepsOff(node, id))
}

// surelyKeepsOff leaves out a taint in which any other rule or guard may have a say.
func (m *model) surelyKeepsOff(node *corev1.Node, id string) bool {
	contested := slices.ContainsFunc(m.inPlay(), func(r rule) bool { return !r.absent && (r.taint == id || r.drainsWith(id) || r.warn) })
	return !contested && m.stale == "" && slices.ContainsFunc(m.agreed(), m.keepsOff(node, id))
}

func (m *model) checkAbsent(w write, id string) {
	answered := !m.down && (w.old == nil || w.actor != "kubelet" && w.subresource == "")
	added := taintsOf(w.stored).has(id) && !taintsOf(w.old).has(id)
	m.demand(!answered || !added || !m.surelyKeepsOff(w.asked, id), 1, "%s came, which absent keeps off", id)
}

// followAbsent is called before the mark forgets whose the taint was.
func (m *model) followAbsent(w write, mark *mark, id string) {
	asked, is := taintsOf(w.asked), taintsOf(w.stored)
	if is.has(id) || m.policy.authoritative {
		mark.comesBack = false
	}
	if !asked.has(id) || is.has(id) || !m.mayKeepOff(w.asked, id) {
		return
	}
	mark.keptOff = append(mark.keptOff, asked.get(id), mark.value)
	mark.comesBack = mark.owner == theirs && mark.timer.IsZero() && m.surelyKeepsOff(w.asked, id)
}

func (m *model) checkSettledAbsent(node *corev1.Node, id string) {
	mark, has := m.mark(node, id), taintsOf(node).has(id)
	// A taint that was given once stays ours, and so on the node.
	m.demand(!has || mark.owner != theirs || !m.surelyKeepsOff(node, id), 4, "%s still has %s, which absent keeps off", node.Name, id)
	if len(m.policy.rules) == 0 && mark.comesBack && !m.everAdopted && !m.everAuthoritative {
		m.demand(has || m.mayAwaitPods(node), 4, "%s has not got %s back, which absent took off", node.Name, id)
	}
}

// mayAwaitPods reports whether a NoExecute may be waiting to come back.
func (m *model) mayAwaitPods(node *corev1.Node) bool {
	keptOff := len(m.mark(node, evicts).keptOff)+len(m.mark(node, evictsToo).keptOff) > 0
	return keptOff && m.mustBeDrained(node.Name)
}

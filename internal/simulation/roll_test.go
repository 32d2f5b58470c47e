package simulation

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// This file is what the model knows of maxUnavailable.

// closedFor reports whether the node has the rule's taint, or the NoSchedule of its drain.
func closedFor(node *corev1.Node, r rule) bool {
	return slices.ContainsFunc(allTaints, func(id string) bool {
		return (id == r.taint || r.drainsWith(id)) && taintsOf(node).has(id) && taintsOf(node).get(id) == r.value
	})
}

// mayBeQueued reports whether the rule may be leaving the node alone, for want of a place.
func (m *model) mayBeQueued(node *corev1.Node, r rule) bool {
	return r.maxUnavailable > 0 && taintsOf(node).get(r.taint) != r.value
}

// mayBeFull reports whether a roll may have no place for one more node.
func (m *model) mayBeFull(r rule) bool {
	var taken int
	for _, node := range m.nodes {
		if dead(node) || m.holds(r, node) == frozen || slices.ContainsFunc(allTaints, taintsOf(node).has) {
			taken++
		}
	}
	return r.maxUnavailable > 0 && (taken >= r.maxUnavailable || m.mayBeHeld(r))
}

// closes reports whether taintkeeper, and no other rule, closes a running node for the rule in this write.
func (m *model) closes(w write, r rule) bool {
	shared := slices.ContainsFunc(m.inPlay(), func(other rule) bool { return other.id != r.id && other.taint == r.taint })
	keptOff := len(m.mark(w.stored, r.taint).keptOff) > 0
	if r.maxUnavailable == 0 || r.warn || shared || keptOff || !m.running(w.old) || m.holds(r, w.asked) != yes {
		return false
	}
	return closedFor(w.stored, r) && !closedFor(w.asked, r) && !closedFor(w.old, r)
}

func (m *model) checkPlaces(w write) {
	for _, r := range m.agreed() {
		if !m.closes(w, r) || strings.Contains(w.old.Annotations["taintkeeper.io/ledger"], ".roll") {
			continue // With drain: false, a node has its place a moment before its taint.
		}
		taken := 1
		for _, other := range m.nodes {
			applies := m.holds(r, other) == yes && m.spell(other, r).surelyApplies && taintsOf(other).get(r.taint) == r.value
			if other.Name != w.stored.Name && (applies || m.spell(other, r).placed) {
				taken++
			}
		}
		m.demand(w.actor == "backfill" && !m.paused(), 5, "%s was closed for %s with no touch, or in a pause", w.stored.Name, r.name)
		m.demand(taken <= r.maxUnavailable, 5, "%d nodes have a place in the roll of %s", taken, r.name)
	}
}

// followPlaces goes by the contract: a node keeps its place until it is open again, and is Ready.
func (m *model) followPlaces(w write) {
	for _, r := range m.policy.rules {
		s, isBack := m.spell(w.stored, r), !closedFor(w.stored, r) && !dead(w.stored)
		s.placed = s.placed && !isBack || m.closes(w, r) && m.stale == ""
	}
}

package simulation

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// This file is what the model knows of maxUnavailable. It goes by taints, conditions, cordons and the machines themselves.

// minReady is the default.
const minReady = 90 * time.Second

// stay is a node's way through the roll that gives one taint, under whatever name.
type stay struct {
	// placed is whether backfill has closed the node. It surely keeps that place until minReady after backSince.
	placed    bool
	backSince time.Time
	// mayBePlaced lasts until taintkeeper has surely seen the node open and available for minReady, since seenBack.
	mayBePlaced bool
	seenBack    time.Time
	// skipped is whether it has surely been passed over, and mayBeSkipped whether it may have been.
	skipped, mayBeSkipped bool
}

func (m *model) stay(node *corev1.Node, r rule) *stay {
	stays := m.lives[node.Name].stays
	if stays[r.taint] == nil {
		stays[r.taint] = &stay{}
	}
	return stays[r.taint]
}

func (m *model) surelyHasPlace(s *stay) bool {
	return s.placed && (s.backSince.IsZero() || m.now.Sub(s.backSince) < minReady-time.Second) // A condition's time is in whole seconds.
}

func rolls(rules []rule) []rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return r.maxUnavailable == 0 })
}

// closedFor reports whether the node has the rule's taint, or the NoSchedule of its drain.
func closedFor(node *corev1.Node, r rule) bool {
	return slices.ContainsFunc(allTaints, func(id string) bool {
		return (id == r.taint || r.drainsWith(id)) && taintsOf(node).get(id) == r.value
	})
}

// unavailable is by what the Node shows. A team's until counts only for that team's rolls.
func (m *model) unavailable(node *corev1.Node) bool {
	return dead(node) || node.Spec.Unschedulable || slices.ContainsFunc(m.agreed(), func(r rule) bool {
		return r.until != "" && r.team == nil && !r.warn && r.taint != repels && m.holds(r, node) == yes && taintsOf(node).has(r.taint)
	})
}

func (m *model) mayBeUnavailable(node *corev1.Node) bool {
	return m.unavailable(node) || slices.ContainsFunc(m.inPlay(), func(r rule) bool {
		comesBack := r.again && m.lives[node.Name].rebooted
		return r.until != "" && (taintsOf(node).has(r.taint) || comesBack && !m.seen)
	})
}

// mayBeQueued reports whether the rule may be leaving the node alone, for want of a place.
func (m *model) mayBeQueued(node *corev1.Node, r rule) bool {
	lacksSecond := r.twoTaints && !taintsOf(node).has(r.secondTaint())
	return r.maxUnavailable > 0 && (taintsOf(node).get(r.taint) != r.value || lacksSecond)
}

// mayBeFull reports whether a roll may have no place for one more node.
func (m *model) mayBeFull(r rule) bool {
	var taken int
	for _, node := range m.nodes {
		out := m.mayBeUnavailable(node) || m.holds(r, node) == frozen || len(taintsOf(node)) > 0 || m.stay(node, r).mayBePlaced
		if out && !m.stay(node, r).skipped {
			taken++
		}
	}
	return r.maxUnavailable > 0 && (taken >= r.maxUnavailable || m.mayBeHeld(r))
}

// closes reports whether taintkeeper, and no other rule, closes a node for the rule in this write.
func (m *model) closes(w write, r rule) bool {
	shared := slices.ContainsFunc(m.inPlay(), func(other rule) bool { return other.id != r.id && other.taint == r.taint })
	keptOff := len(m.mark(w.stored, r.taint).keptOff) > 0
	if r.warn || shared || keptOff || m.holds(r, w.asked) != yes {
		return false
	}
	return closedFor(w.stored, r) && !closedFor(w.asked, r) && !closedFor(w.old, r)
}

// outBecause says why a node counts against the roll's limit, or returns "". The leader is given time to learn of a node that is unavailable.
func (m *model) outBecause(node *corev1.Node, r rule, onlyPlaces bool) string {
	s, since := m.stay(node, r), m.lives[node.Name].unavailableSince
	switch {
	case m.machines[node.Name].upgrading && !s.mayBeSkipped && s.placed:
		return "is rebooting"
	case m.surelyHasPlace(s) && closedFor(node, r):
		return "is closed"
	case m.surelyHasPlace(s) && m.unavailable(node):
		return "is not back"
	case m.surelyHasPlace(s):
		return "is only just back"
	case !onlyPlaces && !s.mayBeSkipped && m.holds(r, node) == yes && !since.IsZero() && m.now.Sub(since) > m.reaction():
		return "is unavailable"
	default:
		return ""
	}
}

func (m *model) checkPlaces(w write) {
	for _, r := range rolls(m.agreed()) {
		if !m.closes(w, r) || m.stay(w.stored, r).mayBePlaced {
			continue
		}
		name := w.stored.Name
		if w.old == nil {
			m.demand(false, 5, "%s was born closed for %s", name, r.name)
			continue
		}
		// With drain: false, a node has its place for a while before it shows, and the limit may have been another then.
		limit, shownLate := r.maxUnavailable, r.drain == "false"
		if shownLate {
			limit = m.mostPlaces
		} else {
			m.demand(w.actor == "backfill" && !m.paused(), 5, "%s was closed for %s with no touch, or in a pause", name, r.name)
			m.demand(!r.twoTaints || taintsOf(w.stored).has(r.secondTaint()), 5, "%s got only one of the taints of %s", name, r.name)
		}
		wasOutAnyway := m.mayBeUnavailable(w.old) || m.mayBeUnavailable(w.stored) || m.now.Sub(m.lastUnavailable[name]) <= m.reaction()
		var out []string
		for _, other := range nodeNames {
			if node := m.nodes[other]; node != nil && other != name {
				if why := m.outBecause(node, r, wasOutAnyway || shownLate); why != "" {
					out = append(out, other+" "+why)
				}
			}
		}
		m.demand(len(out) < limit, 5, "%s got a place in the roll of %s, although %q", name, r.name, out)
	}
}

// followPlaces goes by the contract: a node keeps its place until it has been open and available for minReady.
func (m *model) followPlaces(w write) {
	for _, r := range rolls(m.policy.rules) {
		s, node := m.stay(w.stored, r), w.stored
		s.placed = m.surelyHasPlace(s)
		working := closedFor(node, r) && m.holds(r, node) == yes
		if m.closes(w, r) && m.stale == "" && !s.mayBePlaced {
			s.placed, s.backSince = true, time.Time{}
		}
		// A cordon that comes and goes unseen leaves no trace.
		noticed := dead(node) || m.unavailable(node) && !m.down && m.stale == "" && w.actor != "kubelet" && w.subresource == ""
		switch {
		case noticed, working && s.backSince.IsZero():
			s.backSince = time.Time{}
		case !m.unavailable(node) || m.down:
			s.backSince = cmp.Or(s.backSince, m.now)
		}
		if w.old == nil {
			continue
		}
		_, timed := w.asked.Annotations["taintkeeper.io/touch"]
		mayRelease := w.actor != "backfill" && (timed || len(w.asked.Spec.Taints) < len(w.old.Spec.Taints) && w.actor == "ops")
		if mayRelease && m.mayBeUnavailable(w.old) {
			s.placed, s.mayBeSkipped = false, true
		}
		if m.holds(r, w.old) != m.holds(r, node) {
			s.skipped = false
			m.leftRolls++
		}
	}
}

// observePlaces is called after every write, and as time passes.
func (m *model) observePlaces(node *corev1.Node, seen bool) {
	l := m.lives[node.Name]
	if m.unavailable(node) {
		l.unavailableSince = cmp.Or(l.unavailableSince, m.now)
	} else {
		l.unavailableSince = time.Time{}
	}
	if m.mayBeUnavailable(node) || l.wasUnavailable {
		m.lastUnavailable[node.Name] = m.now
	}
	l.wasUnavailable = m.mayBeUnavailable(node)
	for _, r := range rolls(m.inPlay()) {
		s, on := m.stay(node, r), taintsOf(node)
		tainted := on.has(r.secondTaint()) || slices.ContainsFunc(allTaints, func(id string) bool { return on.has(id) && (id == r.taint || r.drainsWith(id)) })
		s.mayBePlaced = s.mayBePlaced || tainted
		switch {
		case tainted || l.wasUnavailable || m.holds(r, node) == frozen:
			s.seenBack = time.Time{}
		case seen:
			s.seenBack = cmp.Or(s.seenBack, m.now)
			s.mayBePlaced = s.mayBePlaced && m.now.Sub(s.seenBack) < minReady
		}
		s.skipped = s.skipped && m.unavailable(node)
	}
}

// usePlaces forgets the places of each taint that an edit leaves no roll, or several rules.
func (m *model) usePlaces(node *corev1.Node) {
	for id, s := range m.lives[node.Name].stays {
		rules := slices.DeleteFunc(slices.Clone(m.policy.rules), func(r rule) bool { return r.taint != id })
		s.placed = s.placed && len(rules) == 1 && len(rolls(rules)) == 1
		s.skipped, s.backSince = false, cmp.Or(s.backSince, m.editedAway(node, rules))
	}
}

// editedAway returns the time now if an edit may have let the node go, and otherwise the zero time.
func (m *model) editedAway(node *corev1.Node, rules []rule) time.Time {
	unchanged := len(rules) == 1 && m.holds(rules[0], node) == yes && closedFor(node, rules[0]) && !rules[0].waitsFor
	if unchanged || m.unavailable(node) {
		return time.Time{}
	}
	return m.now
}

// released judges what came of "taintkeeper release" for one of a roll's taints.
func (m *model) released(old *corev1.Node, r rule, refusal string) {
	node, s := m.nodes[old.Name], m.stay(old, r)
	blocks := m.surelyHasPlace(s) && dead(old) && !r.warn && !m.down
	m.demand(refusal == "" || !blocks, 1, "%s holds up the roll, and cannot be passed over", old.Name)
	if refusal != "" {
		return
	}
	m.mark(node, r.taint).mayBeReleased, m.mark(node, r.taint).releaseEnds = true, time.Time{}
	clear(m.mark(node, r.taint).pins)
	if m.holds(r, node) == yes && !r.warn {
		m.demand(!closedFor(node, r) && !taintsOf(node).has(r.secondTaint()), 4, "%s was released from %s, and has some of its taints", node.Name, r.name)
		s.skipped = dead(old)
	}
}

// calledDrained judges a write after which a node shows as drained.
func (m *model) calledDrained(node *corev1.Node) {
	blocked := m.hasPod(node.Name, tolerantPod) && m.budgetSpent && !dead(node)
	m.demand(!blocked, 5, "%s is called drained, and has a pod whose budget allows nothing", node.Name)
}

// counted judges how many nodes status says are done.
func (m *model) counted(done int) {
	m.demand(done <= m.leftRolls, 5, "%d nodes count as done, and the roll has stopped selecting only %d", done, m.leftRolls)
}

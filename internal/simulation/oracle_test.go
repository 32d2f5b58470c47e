package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

func (m *model) demand(ok bool, promise int, format string, args ...any) {
	if !ok {
		m.t.Fatalf("promise %d: %s", promise, fmt.Sprintf(format, args...))
	}
}

// check judges a version of a node as it is stored.
func (m *model) check(w write) {
	was, asked, is := taintsOf(w.old), taintsOf(w.asked), taintsOf(w.stored)
	m.demand(len(is) == len(w.stored.Spec.Taints), 3, "a taint is on the node twice")
	for _, id := range []string{birth, joining, cordoned, scaling} {
		m.demand(is.get(id) == asked.get(id), 3, "%s is not ours to change", id)
	}
	if m.isBirth(w) {
		m.checkBirth(w)
	}
	m.checkPlaces(w)
	if m.releasing {
		return
	}
	for _, id := range allTaints {
		m.checkAbsent(w, id)
		switch is.get(id) {
		case was.get(id):
		case asked.get(id):
			m.checkActorsEdit(w, id)
		case absent:
			m.checkOurRemoval(w, id)
		default:
			m.checkOurSetting(w, id)
		}
	}
}

func (m *model) isBirth(w write) bool {
	if m.down {
		return false
	}
	answered := w.actor != "kubelet" && w.subresource == "" && m.stale == ""
	return w.old == nil || unfinished(w.old) && answered
}

// ready reports whether a rule's until may hold.
func (m *model) ready(r rule, node *corev1.Node) bool {
	if r.until == "when" {
		return node.Status.Phase == corev1.NodeRunning
	}
	return m.machines[node.Name].agent > 0 && !m.blind
}

func (m *model) checkBirth(w write) {
	is := taintsOf(w.stored)
	for _, r := range m.agreed() {
		gives := r.givesAtBirth() && m.holds(r, w.asked) == yes
		waitIsOver := w.actor == "backfill" && slices.ContainsFunc(about(m.inPlay(), r.taint), func(u rule) bool { return u.until != "" && m.ready(u, w.asked) })
		removed := m.mark(w.stored, r.taint).lingers || taintsOf(w.old).has(r.taint) && !taintsOf(w.asked).has(r.taint)
		m.demand(!gives || waitIsOver || removed || is.has(r.taint), 1, "a new node lacks %s of rule %s", r.taint, r.name)
	}
}

func (m *model) checkActorsEdit(w write, id string) {
	if w.old == nil || w.actor == "ops" && !m.down {
		return
	}
	mark, value := m.mark(w.old, id), taintsOf(w.stored).get(id)
	doesWhatARuleWould := slices.ContainsFunc(about(m.inPlay(), id), func(r rule) bool { return !r.guard && r.value == value })
	for _, r := range m.agreed() {
		closing := r.drainsWith(id) && mark.owner == ours && !taintsOf(w.old).has(r.taint) && len(about(m.inPlay(), r.taint)) == 1
		if closing && r.protects() && m.seen && m.holds(r, w.old) == yes && m.spell(w.old, r).recorded {
			m.demand(!taintsOf(w.old).has(id), 2, "%s opened a node that %s is draining", w.actor, r.name)
		}
	}
	for _, r := range about(m.agreed(), id) {
		applies := !m.down && m.stale == "" && m.holds(r, w.old) == yes && m.spell(w.old, r).surelyApplies && !m.mayBeQueued(w.old, r)
		if taintsOf(w.old).has(id) {
			protected := r.protects() && applies || mark.pins[r.id]
			m.demand(!protected || doesWhatARuleWould, 2, "%s took off or changed %s, which %s protects", w.actor, id, r.name)
		} else if r.guardsAdd && !r.warn && applies && !m.lives[w.old.Name].initializing {
			m.demand(doesWhatARuleWould, 2, "%s added %s, which %s guards", w.actor, id, r.name)
		}
	}
}

func (m *model) checkOurRemoval(w write, id string) {
	node, mark := w.asked, m.mark(w.stored, id)
	relabelledByOps := w.actor == "ops" && !maps.Equal(w.old.Labels, node.Labels)
	alone := len(about(m.inPlay(), id)) == 1
	timeIsUp := !mark.timer.IsZero() && !m.now.Before(mark.timer)
	awaited := slices.ContainsFunc(about(m.inPlay(), id), func(r rule) bool { return r.until != "" })
	m.demand(w.actor != "backfill" || !m.running(w.old) || !m.paused() || timeIsUp || awaited, 5, "backfill took %s off in a pause", id)
	keptOff := m.mayKeepOff(node, id)
	m.demand(mark.timer.IsZero() || timeIsUp || mark.ruled || id == draining || keptOff, 4, "%s went before its time was up", id)
	for _, r := range about(m.agreed(), id) {
		s, v := m.spell(node, r), m.holds(r, node)
		switch {
		case r.guard || r.warn:
		case r.keepsOn():
			clearAfterHasPassed := r.clearAfter && m.condition(r, node) == no && !s.lingers(r, m.now) && r.when != "zone" && r.when != "failing"
			m.demand(!mark.pins[r.id] || relabelledByOps || clearAfterHasPassed || timeIsUp, 2, "%s went, which %s protects", id, r.name)
			m.demand(v != yes || !s.surelyApplies || timeIsUp || m.mayBeQueued(node, r), 1, "%s went, which %s keeps on", id, r.name)
			lingers := v == no && selects(r, node) && s.lingers(r, m.now)
			m.demand(!s.recorded || v != frozen && !lingers || !mark.timer.IsZero(), 4, "%s went, although %s is frozen or within its clearAfter", id, r.name)
		case r.until != "" && v == yes && mark.timer.IsZero() && alone && s.recorded && !s.sharedBefore:
			timedOut := r.onTimeout == "Remove" && m.now.Sub(mark.since) >= wait
			m.demand(m.ready(r, node) || timedOut, 1, "%s went before the until of %s held", id, r.name)
		}
	}
	authoritative := m.policy.authoritative || m.stale != "" && m.previous.authoritative
	m.demand(mark.owner != theirs || authoritative && mark.timer.IsZero() || timeIsUp || keptOff, 4, "%s went, which somebody else had set", id)
}

// givers returns the rules that may give a node the taint now.
func (m *model) givers(w write, id string) (all []rule) {
	for _, r := range m.inPlay() {
		s, v := *m.spell(w.stored, r), m.holds(r, w.asked)
		s.follow(r, v, m.now, false)
		applies := s.mayApply && v == yes
		timely := r.keepsOn() || !m.running(w.old) || r.again && m.lives[w.stored.Name].rebooted
		if r.gives() && !r.warn && applies && timely && (r.taint == id || r.drainsWith(id)) {
			all = append(all, r)
		}
	}
	return all
}

// checkOurSetting judges a taint that taintkeeper added, or gave another value.
func (m *model) checkOurSetting(w write, id string) {
	node, mark, value := w.stored, m.mark(w.stored, id), taintsOf(w.stored).get(id)
	givers := slices.DeleteFunc(m.givers(w, id), func(r rule) bool { return r.value != value })
	givesBack := taintsOf(w.old).has(id) && (mark.owner == unsure || mark.owner == theirs && mark.value == value)
	givesBack = givesBack || slices.Contains(mark.keptOff, value)
	m.demand(len(givers) > 0 || givesBack, 4, "no rule gives %s=%s now", id, value)
	for _, r := range givers {
		m.checkUnbroken(node.Name, r)
	}
	m.demand(!m.now.Before(mark.releasedUntil) || taintsOf(w.asked).has(id), 2, "%s came back while it is released", id)
	if !m.running(w.old) {
		return
	}
	if noExecute(id) {
		m.demand(w.actor == "backfill" && !m.paused(), 5, "%s came with another write than a touch, or in a pause", id)
		m.demand(m.now.Sub(m.lastNoExecute) >= interval || m.now.Equal(m.lastNoExecute) && m.lastEvicted == node.Name, 5, "%s came too soon after the last", id)
		m.lastNoExecute, m.lastEvicted = m.now, node.Name
	}
	if givesBack || taintsOf(w.asked).get(id) != taintsOf(w.old).get(id) {
		return
	}
	some := func(test func(rule) bool) bool { return slices.ContainsFunc(givers, test) }
	m.demand(some(func(r rule) bool { return maxNodes(r) == 0 || w.actor == "backfill" }), 5, "%s is limited, but came with no touch", id)
	m.demand(some(func(r rule) bool { return !m.surelyHeld(r) || m.mark(node, r.taint).mayBeReleased }) || mark.mayBeReleased, 5, "%s came although its rule is held", id)
	m.demand(w.actor != "backfill" || !m.paused() || mark.mayBeReleased || some(func(r rule) bool { return r.again }), 5, "backfill gave %s in a pause", id)
	if noExecute(id) && m.mustBeDrained(node.Name) {
		m.demand(some(func(r rule) bool { return !keepsBudgets(r, node) }), 5, "%s came past a disruption budget, or a refusal to evict", id)
	}
}

func keepsBudgets(r rule, node *corev1.Node) bool {
	byDefault := r.drain == "" && !dead(node)
	return noExecute(r.taint) && (byDefault || r.drain == "Hold")
}

// maxNodes is 0 if the rule has no such limit. Half of the few nodes here is never more than the least default.
func maxNodes(r rule) int {
	if r.when == "sick" && r.keepsOn() && r.maxUnavailable == 0 {
		return cmp.Or(r.maxNodes, 2)
	}
	return r.maxNodes
}

// mayBeReleased reports whether the rule's taint may be, or the NoSchedule of its drain.
func (m *model) mayBeReleased(node *corev1.Node, r rule) bool {
	return slices.ContainsFunc(allTaints, func(id string) bool { return (id == r.taint || r.drainsWith(id)) && m.mark(node, id).mayBeReleased })
}

func (m *model) paused() bool { return m.policy.paused && (m.stale == "" || m.previous.paused) }

// limits returns a rule's maxNodes and maxEvictingNodes, which by default is a tenth of the nodes.
func limits(r rule) (tainted, evicting int) {
	tainted, evicting = cmp.Or(maxNodes(r), len(nodeNames)), cmp.Or(r.maxEvicting, 1)
	if !noExecute(r.taint) || r.maxUnavailable > 0 && r.maxEvicting == 0 {
		evicting = len(nodeNames)
	}
	return tainted, evicting
}

func (m *model) surelyHeld(r rule) bool {
	var tainted, evicting int
	for _, node := range m.nodes {
		mark, has := m.mark(node, r.taint), taintsOf(node).has(r.taint)
		if !r.keepsOn() || m.holds(r, node) != yes || !m.spell(node, r).surelyApplies || m.mayBeReleased(node, r) || !m.running(node) {
			continue
		}
		tainted++
		if !has || mark.given {
			evicting++
		}
	}
	maxTainted, maxEvicting := limits(r)
	return !r.yields && (tainted > maxTainted || evicting > maxEvicting)
}

func (m *model) mayBeHeld(r rule) bool {
	var concerned int
	for _, node := range m.nodes {
		if m.holds(r, node) != no || taintsOf(node).has(r.taint) || taintsOf(node).has(draining) || taintsOf(node).has(drainingToo) {
			concerned++
		}
	}
	return concerned > min(limits(r))
}

// evicting judges a call of the Eviction API.
func (m *model) evicting(node *corev1.Node) {
	m.demand(!m.policy.paused, 5, "a pod was evicted in a pause")
	if m.now.Sub(m.lives[node.Name].lastWrite) < m.lag {
		return // The leader goes by the version before.
	}
	m.demand(taintsOf(node).has(draining) || taintsOf(node).has(drainingToo), 5, "a pod was evicted from %s, which is not closed", node.Name)
	m.demand(slices.ContainsFunc(m.inPlay(), func(r rule) bool {
		return r.keepsOn() && noExecute(r.taint) && r.drain != "false" && !r.warn && m.spell(node, r).mayApply && m.holds(r, node) == yes
	}), 5, "a pod was evicted from a node that no rule drains")
}

// settled judges a cluster in which nothing is wrong, and every wait has had its time.
func (m *model) settled() {
	for _, node := range m.nodes {
		m.demand(!taintsOf(node).has(birth), 3, "%s is still closed", node.Name)
		for _, r := range m.policy.rules {
			s := m.spell(node, r)
			if v := m.holds(r, node); v != frozen {
				s.mayApply, s.surelyApplies = v == yes, v == yes
			}
		}
		for _, id := range allTaints {
			m.checkSettled(node, id)
			m.checkSettledAbsent(node, id)
		}
		labelled := slices.ContainsFunc(m.policy.rules, func(r rule) bool {
			return r.labels && !r.warn && !r.yields && m.holds(r, node) == yes && !m.mayBeFull(r)
		})
		m.demand(!labelled || node.Labels["tier"] == "ours", 1, "%s lacks its label", node.Name)
		if len(m.policy.rules) == 0 && !m.lives[node.Name].initializing && !m.mayAwaitPods(node) {
			m.demand(len(node.Annotations) == 0 && node.Labels["tier"] == "", 4, "%s has traces left: %v %v", node.Name, node.Labels, node.Annotations)
		}
	}
	m.observe(true)
}

func (m *model) checkSettled(node *corev1.Node, id string) {
	mark, value, rules := m.mark(node, id), taintsOf(node).get(id), about(m.policy.rules, id)
	var keepers []rule
	someMayGive := false
	runsOut := slices.ContainsFunc(rules, func(r rule) bool { return r.releaseFor && !r.warn && m.holds(r, node) == yes })
	mayStay, hindered := false, mark.mayBeReleased && mark.releaseEnds.IsZero() && !runsOut
	for _, r := range rules {
		v := m.holds(r, node)
		if r.keepsOn() && !r.warn && !r.yields && v == yes {
			keepers = append(keepers, r)
			blocked := keepsBudgets(r, node) && m.budgetSpent
			stopped := m.mayBeReleased(node, r) && !mark.mayBeReleased
			returns := !mark.releasedUntil.IsZero() && mark.releasedUntil.Before(m.now)
			held := m.mayBeHeld(r) && !returns
			// One rule's hold or drain keeps no other from giving the taint.
			someMayGive = someMayGive || !held && !blocked && !stopped && !m.mayBeFull(r)
		}
		mayStay = mayStay || v != no || mark.relabelled
	}
	for _, r := range m.policy.rules {
		// A taint stays if the rule of its name has been switched to Warn, whatever else that edit changed.
		stillCloses := m.holds(r, node) != no || r.protects() && mark.relabelled
		mayStay = mayStay || r.warn || r.drainsWith(id) && stillCloses
	}

	switch {
	case len(keepers) > 0:
		hindered = hindered || !someMayGive
		m.demand(value != absent || hindered, 1, "%s lacks %s of %s", node.Name, id, keepers[0].name)
		if r := keepers[0]; len(rules) == 1 && r.existing != "Keep" && !hindered {
			m.demand(value == r.value, 1, "%s has another value for %s than %s gives", node.Name, id, r.name)
		}
	case len(rules) == 1 && rules[0].until != "" && !rules[0].warn && !rules[0].yields && m.holds(rules[0], node) == yes:
		r := rules[0]
		if stale := m.spell(node, r).staleAgent; stale != nil && *stale == m.machines[node.Name].agent && r.onTimeout != "Remove" {
			m.demand(value != absent, 1, "%s has rebooted, and lacks %s of %s", node.Name, id, r.name)
		}
		over := r.onTimeout == "Remove" || m.ready(r, node) && !r.again
		m.demand(!over || value == absent || slices.ContainsFunc(m.policy.rules, func(r rule) bool { return r.warn }), 4, "%s still has %s, although the wait of %s is over", node.Name, id, r.name)
	case mayStay || value == absent:
	case !mark.timer.IsZero() && !mark.timerMayFail:
		m.demand(false, 4, "%s still has %s, whose time is up", node.Name, id)
	case mark.owner == ours:
		m.demand(false, 4, "%s still has %s, which nothing calls for", node.Name, id)
	case m.policy.authoritative && !m.lives[node.Name].initializing:
		m.demand(false, 4, "%s still has %s, which authoritative removes", node.Name, id)
	case mark.owner == theirs:
		m.demand(value == mark.value, 4, "%s has not got its old value of %s back", node.Name, id)
	}
}

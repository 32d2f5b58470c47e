package simulation

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"
)

// This file is what the model remembers. oracle_test.go is what it demands.

// write is one stored version of a node: who asked for what, and what came of it.
type write struct {
	actor              string
	old, asked, stored *corev1.Node
	subresource        string
}

type model struct {
	*facts
	t *rapid.T
	// previous is what a stale replica holds.
	policy, previous policyModel
	lives            map[string]*life
	// seen is whether taintkeeper had recorded everything when the last event came.
	seen bool
	// lastNoExecute is when a running node last got one, and lastEvicted is that node.
	lastNoExecute time.Time
	lastEvicted   string
	// These are whether any policy so far has had a way to keep a taint off for good.
	everAdopted, everAuthoritative bool
	// lastUnavailable is by name, since the leader's cache may still hold a Node that has been made anew.
	lastUnavailable map[string]time.Time
	// mostPlaces is the highest maxUnavailable so far, and leftRolls counts the times that a roll has begun or stopped selecting a node.
	mostPlaces, leftRolls int
	// releasing is set during a release from a roll, which the function released judges.
	releasing bool
}

// life is what has happened to one Node.
type life struct {
	initializing, rebooted bool
	marks                  map[string]*mark
	// spells is by rule id.
	spells map[int]*spell
	// stays is by the roll's taint.
	stays map[string]*stay
	// lastWrite is when anybody last wrote the Node, and wasUnavailable whether it may have been so when last observed.
	lastWrite, unavailableSince time.Time
	wasUnavailable              bool
	// breaks holds the moments at which the leader surely saw its source object gone.
	breaks []time.Time
}

type owner int

const (
	unsure owner = iota
	ours
	theirs
)

// mark is what has happened to one taint of a node.
type mark struct {
	owner owner
	// value is what its owner set, if it is theirs.
	value string
	// since is when it came onto the node.
	since time.Time
	wasOn bool
	// lingers is whether the ledger may still know it from before it went.
	lingers bool
	// relabelled is whether the node has been since it came.
	relabelled bool
	// mayBeReleased is whether an allowed removal or change may stand. releaseEnds is when it is surely over, if ever.
	mayBeReleased bool
	releaseEnds   time.Time
	// releasedUntil is how long a release surely stands.
	releasedUntil time.Time
	// timer is when it is to go, unless it has since had a protector, which may not allow whoever set that.
	timer        time.Time
	timerMayFail bool
	// ruled is whether a rule may have taken it over while that timer ran.
	ruled bool
	// given is whether backfill gave it to a running node.
	given bool
	// keptOff holds the values that absent may have taken off, and that may so come back. comesBack is whether one must.
	keptOff   []string
	comesBack bool
	// pins holds the ids of the rules and guards whose protection of it is in the ledger, and so outlasts a relabel and an outage.
	pins map[int]bool
}

// spell is how long a rule has held on a node, or has not. Taintkeeper can miss a change while it is hindered, so
// each time is the earliest from which it could believe so. It is the zero time if it cannot.
type spell struct {
	trueSince, falseSince time.Time
	// mayApply and surelyApplies are with for and clearAfter taken into account.
	mayApply, surelyApplies bool
	// recorded is whether taintkeeper has seen it apply, and it has not stopped since.
	recorded bool
	// staleAgent is set from a reboot that must bring the taint back, until the agent is Ready anew.
	staleAgent *int
	// sharedBefore is whether the rule and its taint met on a running node, where the taint may be another rule's and go with that.
	sharedBefore, met bool
	// knownAgent is the agent as taintkeeper could last read it. Of any other it cannot tell that it was Ready before a reboot.
	knownAgent int
}

type verdict int

const (
	no verdict = iota
	frozen
	yes
)

func newModel(t *rapid.T, f *facts) *model {
	return &model{facts: f, t: t, lives: map[string]*life{}, lastUnavailable: map[string]time.Time{}}
}

func sick(node *corev1.Node) bool { return len(node.Status.Conditions) > 1 }

func dead(node *corev1.Node) bool { return node.Status.Conditions[0].Status != corev1.ConditionTrue }

func selects(r rule, node *corev1.Node) bool {
	if r.team != nil && !r.team.has(node) {
		return false
	}
	return r.pool == "all" || r.pool == node.Labels["pool"] || r.pool == "names" && node.Name <= "n1"
}

func (m *model) condition(r rule, node *corev1.Node) verdict {
	zone, hasZone := node.Labels["zone"]
	if r.when == "failing" && !hasZone || r.when == "source" && m.blind {
		return frozen
	}
	if map[string]bool{"": true, "sick": sick(node), "zone": zone == "1", "failing": zone == "1", "source": m.machines[node.Name].named}[r.when] {
		return yes
	}
	return no
}

func (m *model) holds(r rule, node *corev1.Node) verdict {
	if !selects(r, node) {
		return no
	}
	return m.condition(r, node)
}

// unfinished is a node with its birth taint and no ledger.
func unfinished(node *corev1.Node) bool {
	return taintsOf(node).has(birth) && node.Annotations["taintkeeper.io/ledger"] == ""
}

func (m *model) running(node *corev1.Node) bool {
	return node != nil && !m.lives[node.Name].initializing && !unfinished(node)
}

// gated stands in for the gate's CEL.
func (m *model) gated(node *corev1.Node) bool {
	return unfinished(node) && slices.ContainsFunc(m.policy.rules, func(r rule) bool {
		closing := r.givesAtBirth() && r.taint != repels && (r.when == "" || r.protected)
		return closing && selects(r, node) && (r.team == nil || !r.team.isolated)
	})
}

func (m *model) mark(node *corev1.Node, id string) *mark {
	marks := m.lives[node.Name].marks
	if marks[id] == nil {
		marks[id] = &mark{pins: map[int]bool{}}
	}
	return marks[id]
}

func (m *model) spell(node *corev1.Node, r rule) *spell {
	spells := m.lives[node.Name].spells
	if spells[r.id] == nil {
		spells[r.id] = &spell{}
	}
	return spells[r.id]
}

// inPlay returns the rules of every policy that some replica holds.
func (m *model) inPlay() []rule {
	if m.stale == "" {
		return m.policy.rules
	}
	return slices.Concat(m.previous.rules, m.policy.rules)
}

// agreed returns the rules that every replica holds, and that nothing overrules.
func (m *model) agreed() []rule {
	return slices.DeleteFunc(slices.Clone(m.policy.rules), func(r rule) bool {
		return r.yields || m.stale != "" && !slices.ContainsFunc(m.previous.rules, func(old rule) bool { return old.id == r.id })
	})
}

// about returns the rules that give a taint, and its guards.
func about(rules []rule, id string) []rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return r.taint != id || r.absent })
}

func (m *model) use(p policyModel) {
	m.previous, m.policy = m.policy, p
	m.everAuthoritative = m.everAuthoritative || p.authoritative
	m.everAdopted = m.everAdopted || slices.ContainsFunc(p.rules, func(r rule) bool { return r.absent && r.existing == "Adopt" })
	for _, r := range p.rules {
		m.mostPlaces = max(m.mostPlaces, r.maxUnavailable)
	}
	for _, node := range m.nodes {
		m.usePlaces(node)
		for _, mark := range m.lives[node.Name].marks {
			mark.releasedUntil = time.Time{}
		}
		for _, r := range p.rules {
			// An edited rule may go on from where the rule before it was.
			if m.lives[node.Name].spells[r.id] == nil && node.Annotations["taintkeeper.io/ledger"] != "" {
				m.spell(node, r).mayApply = true
			}
		}
	}
	m.observe(false)
}

// observe brings the spells and the pins up to date. If seen is set, taintkeeper has recorded all that there is to see.
func (m *model) observe(seen bool) {
	m.seen = seen
	for _, node := range m.nodes {
		m.observeNode(node, seen)
	}
}

func (m *model) observeNode(node *corev1.Node, seen bool) {
	on := taintsOf(node)
	m.observePlaces(node, seen)
	for _, r := range m.inPlay() {
		if r.absent {
			continue
		}
		s, v, mark := m.spell(node, r), m.holds(r, node), m.mark(node, r.taint)
		s.follow(r, v, m.now, seen)
		applies := v == yes && s.surelyApplies && !m.mayBeQueued(node, r)
		cameLate := !s.met && m.running(node) && len(about(m.inPlay(), r.taint)) > 1
		s.sharedBefore = on.has(r.taint) && (s.sharedBefore || cameLate)
		s.met = s.recorded && on.has(r.taint)
		s.recorded = s.surelyApplies && selects(r, node) && (s.recorded || seen && applies)
		if seen && applies && !m.blind {
			s.knownAgent = m.machines[node.Name].agent
		}
		if v != yes {
			mark.releasedUntil, s.staleAgent = time.Time{}, nil
		}

		switch byLabel := r.when == "zone" || r.when == "failing"; {
		case r.yields:
			delete(mark.pins, r.id)
		case !on.has(r.taint), m.lives[node.Name].initializing:
		case seen && r.protects() && applies:
			mark.pins[r.id] = true
		case m.condition(r, node) == no && !byLabel && !s.lingers(r, m.now):
			delete(mark.pins, r.id)
		}
		mark.timerMayFail = !mark.timer.IsZero() && (mark.timerMayFail || r.protects())
		mayTakeOver := r.keepsOn() || !m.running(node)
		mark.ruled = !mark.timer.IsZero() && (mark.ruled || mayTakeOver)
		for _, id := range allTaints {
			if r.drainsWith(id) && r.protects() {
				m.mark(node, id).timerMayFail = true
			}
		}
		// A taint that has once been such a rule's may stay, or go, when the rule ends.
		if on.has(r.taint) && (r.once || r.until != "" || r.existing == "Adopt") {
			mark.owner = unsure
		}
	}
}

func (s *spell) follow(r rule, v verdict, now time.Time, seen bool) {
	// This comes first, since time has passed under the verdict before this one.
	if !s.trueSince.IsZero() && (!r.waitsFor || now.Sub(s.trueSince) >= wait) {
		s.mayApply = true
	}
	switch v {
	case yes:
		s.trueSince = cmp.Or(s.trueSince, now)
		s.mayApply, s.surelyApplies = s.mayApply || !r.waitsFor, s.surelyApplies || !r.waitsFor
		if seen {
			s.falseSince = time.Time{}
		}
	case no:
		s.falseSince = cmp.Or(s.falseSince, now)
		s.surelyApplies = s.surelyApplies && s.lingers(r, now)
		if seen {
			s.trueSince, s.mayApply = time.Time{}, s.mayApply && r.clearAfter
		}
	default:
	}
}

// lingers reports whether the rule's clearAfter has surely not passed.
func (s *spell) lingers(r rule, now time.Time) bool {
	return r.clearAfter && (s.falseSince.IsZero() || now.Sub(s.falseSince) < wait)
}

// stored checks a write, and then remembers it.
func (m *model) stored(w write) {
	if w.old == nil {
		m.lives[w.stored.Name] = &life{initializing: true, marks: map[string]*mark{}, spells: map[int]*spell{}, stays: map[string]*stay{}}
	}
	m.check(w)

	l, was, asked, is := m.lives[w.stored.Name], taintsOf(w.old), taintsOf(w.asked), taintsOf(w.stored)
	relabelled := w.old != nil && !maps.Equal(w.old.Labels, w.asked.Labels)
	for _, id := range allTaints {
		mark := m.mark(w.stored, id)
		if was.get(id) != asked.get(id) {
			m.edited(w, mark, id)
		}
		m.followAbsent(w, mark, id)
		switch {
		case !is.has(id):
			mark.timer, mark.given, mark.relabelled, mark.pins = time.Time{}, false, false, map[int]bool{}
		case !asked.has(id) && !was.has(id):
			mark.owner, mark.since, mark.given = ours, m.now, m.running(w.old)
			mark.mayBeReleased = false
			// On a joining node the ledger cannot tell it from a taint that was given once, and taken off.
			if l.initializing && mark.wasOn || len(mark.keptOff) > 0 {
				mark.owner = unsure
			}
		}
		mark.wasOn = mark.wasOn || is.has(id)
		if relabelled {
			mark.relabelled = true
		}
		if relabelled && w.actor == "ops" {
			clear(mark.pins)
		}
	}
	for _, r := range m.policy.rules {
		s, rebooted := m.spell(w.stored, r), w.old != nil && w.old.Status.NodeInfo.BootID != w.stored.Status.NodeInfo.BootID
		agent := m.machines[w.stored.Name].agent
		if rebooted && m.seen && r.again && r.until == "agent" && s.recorded && s.knownAgent == agent && m.holds(r, w.stored) == yes {
			s.staleAgent = &agent
		}
		if was.get(r.taint) != asked.get(r.taint) {
			s.staleAgent = nil
		}
	}
	m.followPlaces(w)
	l.lastWrite = m.now
	l.initializing = l.initializing && is.has(joining)
	l.rebooted = l.rebooted || w.stored.Status.NodeInfo.BootID != "first"
	m.observeNode(w.stored, false)
}

// edited remembers what an actor did to a taint.
func (m *model) edited(w write, mark *mark, id string) {
	was, asked := taintsOf(w.old), taintsOf(w.asked)
	_, timed := w.asked.Annotations["taintkeeper.io/touch"]
	mark.timer, mark.given, mark.releasedUntil = time.Time{}, false, time.Time{}
	switch {
	case !was.has(id):
		mark.owner, mark.value, mark.since = theirs, asked.get(id), m.now
		if mark.lingers {
			mark.owner = unsure
		}
		if timed {
			mark.timer = m.now.Add(wait)
		}
		return
	case asked.has(id) || w.old != nil && m.lives[w.old.Name].initializing:
		mark.owner = unsure
	case mark.owner == theirs:
		mark.owner = ours // If it is put back, what it was before is forgotten.
	}
	mark.lingers = true
	if w.actor == "ops" || timed {
		mark.mayBeReleased, mark.releaseEnds = true, time.Time{}
		if rules := about(m.inPlay(), id); len(rules) == 1 && mark.pins[rules[0].id] && !asked.has(id) && rules[0].keepsOn() {
			mark.releasedUntil = m.now.AddDate(1, 0, 0)
			if timed || rules[0].releaseFor {
				mark.releasedUntil = m.now.Add(wait)
			}
		}
		clear(mark.pins)
	}
	if timed {
		mark.releaseEnds = m.now.Add(wait)
	}
}

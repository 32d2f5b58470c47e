package policy

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// settle brings every mark that a rule claims, or the ledger holds, to where the
// policy wants it.
func (s *planner) settle() {
	all := slices.AppendSeq(slices.Collect(maps.Keys(s.after.claims)), maps.Keys(s.ledger.entries))
	slices.SortFunc(all, taint.Compare)
	for _, m := range slices.Compact(all) {
		// NodeRestriction refuses a registration that carries certain labels.
		if isLabel(m) && (s.write.byNode() || s.unrecorded) {
			continue
		}
		delete(s.deferred, m)
		on, e := s.after.claims[m], s.ledger.entries[m]
		winner := on.winner(e.Value)
		e = s.putBack(m, e, winner)
		switch {
		case winner == nil:
			e = s.retire(m, e, on)
		case winner.standing == live:
			e = s.apply(*winner, e, on)
		}
		e = s.giveOnce(m, e, on)
		s.record(m, e, on, winner)
	}
}

// putBack undoes the write's edit of an unprotected mark, if a rule keeps it on.
// That holds for NoExecute too: the stored node never lacks it, so nobody new is evicted.
func (s *planner) putBack(m mark, e entry, winner *claim) entry {
	edit, edited := s.edited[m]
	if !edited || !edit.was || s.handled[m] {
		return e
	}
	s.handled[m] = true
	switch {
	case winner == nil || winner.standing == dormant:
		return e.disowned()
	case edit.is && (e.Origin == originOthers || winner.standing == live && edit.to == winner.value):
		return e
	}
	s.marks, s.blame[m] = s.marks.reverted(m, s.stored), s.nameOf(winner.rule, m)
	s.warnf("%s was put back: %s keeps it on this node", edit.text(), s.describe(winner.rule, m))
	if e.Origin == originOthers {
		e.Origin = originAdded
	}
	return e
}

// apply gives the mark the value that the winning rule declares.
func (s *planner) apply(c claim, e entry, on claims) entry {
	// A release ends with the rule that it was made under, even if another now wants the taint.
	if under := s.policy.byName[e.Rule]; under != nil && !on.has(under) && e.Release != nil {
		e.Release = nil
	}
	if e.Release != nil {
		if end := releaseEnd(e.Release, on); end.IsZero() || s.world.Now.Before(end) {
			return e
		}
	}
	value, present := s.marks.get(c.mark)
	if present && (s.unrecorded || e.Origin == originOthers && c.rule.existing == existingKeep) {
		e.Release = nil
		return e
	}
	if !present || value != c.value {
		if s.mustWait(c.mark, c.value, c.rule.name) {
			return e
		}
		s.set(c.mark, c.value, c.rule.name)
		e.Evicted = s.evicts(c.mark)
	}
	e.Release = nil
	switch {
	case !present:
		e.Origin, e.Previous = originAdded, ""
	case e.Origin == originOthers:
		e.Origin, e.Previous = originOverrode, value
	}
	if e.Origin == originOverrode && c.rule.existing == existingAdopt {
		e.Origin = originAdopted
	}
	return e
}

// retire gives back a mark that no rule keeps on any longer.
func (s *planner) retire(m mark, e entry, on claims) entry {
	value, present := s.marks.get(m)
	once := on.last(func(c claim) bool { return c.once })
	// A rule that is edited to OnInitialization stops managing its taint, and never removes it.
	e.Once = e.Once || once != nil && once.rule.name == e.Rule && e.Origin != originOthers
	switch {
	case e.Origin == originOthers || e.Release != nil || !present:
		return e.disowned()
	case e.Once && once != nil:
		e.Evicted = false
		return e
	case s.unrecorded || !s.mayRetire(m, e):
		return e
	case e.Origin == originOverrode && value != e.Previous:
		if s.mustWait(m, e.Previous, e.Rule) {
			return e
		}
		s.set(m, e.Previous, e.Rule)
	case e.Origin != originOverrode && !e.Once && (isLabel(m) || taint.Claimant(s.write.New.Annotations, m) == ""):
		s.remove(m, e.Rule)
	}
	return e.disowned()
}

// mayRetire keeps an ordinary write to the removals that it calls for itself.
// The rest are backfill's, which can be paused and which runs under one policy.
func (s *planner) mayRetire(m mark, e entry) bool {
	return s.touch != nil || s.initializing || s.before.claims[m].winner(e.Value) != nil
}

// giveOnce adds an OnInitialization taint that the node has not had yet.
func (s *planner) giveOnce(m mark, e entry, on claims) entry {
	c := on.last(func(c claim) bool { return c.once && c.standing == live })
	if c == nil || !s.initializing || e.Once {
		return e
	}
	e.Once = true
	switch value, present := s.marks.get(m); {
	case e.Release != nil || s.edited[m].was:
	case !present:
		s.set(m, c.value, c.rule.name)
		e.Origin = originAdded
	case value != c.value && e.Origin == originOthers && c.rule.existing != existingKeep && !s.unrecorded:
		s.set(m, c.value, c.rule.name)
		e.Origin, e.Previous = originOverrode, value
	}
	return e
}

// evicts reports whether setting the mark can evict pods that are running.
func (s *planner) evicts(m mark) bool {
	return m.Effect == corev1.TaintEffectNoExecute && !s.initializing
}

// mustWait defers a NoExecute taint that this write is not the paced touch for.
func (s *planner) mustWait(m mark, value, rule string) bool {
	if !s.evicts(m) || s.touch.admits(m) {
		return false
	}
	from, was := s.marks.get(m)
	s.deferred[m] = edit{mark: m, from: from, to: value, was: was, is: true}.planned(rule)
	return true
}

// record stores the mark's entry, or drops it if there is nothing to remember.
func (s *planner) record(m mark, e entry, on claims, winner *claim) {
	value, present := s.marks.get(m)
	if on.has(unknownProtector) {
		return
	}
	e.Value, e.protected = value, present && len(on.protectors()) > 0
	// A dormant entry keeps its witnesses for when its rule is enforced again.
	if e.Dormant = winner != nil && winner.standing == dormant; !e.Dormant || e.protected {
		e.Matched = on.witnesses()
	}
	stillInitializing := s.initializing && taint.Starting(s.marks.taints)
	e.Once = e.Once && (stillInitializing || present && e.Origin != originOthers)

	speaker := winner
	if speaker == nil && (e.Origin == originOthers || e.Once) && len(on) > 0 {
		speaker = &on[0]
	}
	// A frozen rule does not take over another's entry: it may not apply at all.
	if speaker != nil && (speaker.standing != frozen || s.policy.byName[e.Rule] == nil) {
		e.Rule, e.Sourced = speaker.rule.name, speaker.sourced
	}
	if e.Origin != originOthers && present || e.protected || e.Once || e.Release != nil {
		s.ledger.entries[m] = e
	} else {
		delete(s.ledger.entries, m)
	}
}

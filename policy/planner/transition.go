package planner

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// situation is all that the transition of one mark depends on.
type situation struct {
	mark   mark
	demand demand
	// stored is the mark's value before the write.
	stored value
	// edited is whether the write removed the mark or changed its value, with nobody's permission needed.
	edited bool
	// givenOnceSomewhere is whether any rule of the policy could give the taint at initialization.
	givenOnceSomewhere bool
	// givenBefore is whether the stored ledger says that it has been. An earlier pass may have dropped that entry.
	givenBefore bool
	// mayPutBack is whether that edit is yet to be dealt with.
	mayPutBack bool
	// keptBefore is whether a rule kept the mark on the stored node, so that this write is what ends it.
	keptBefore bool
	// wantedBefore is what a rule wanted on the stored node. This write is then not what calls for it.
	wantedBefore value
	// releaseOutlived is whether the rule that a release was made under has stopped applying.
	releaseOutlived bool
	// claimedByOthers is whether another system has claimed the taint in an annotation.
	claimedByOthers bool
	pool            poolClaim
	// want is what the stages want of it, if anything.
	want want
	// stillInitializing is whether the node goes on initializing after this write.
	stillInitializing bool
	now               time.Time
}

// position is where a mark stands: its value on the node, and its ledger entry.
type position struct {
	value value
	entry ledger.Entry
	// changedBy names the rule that last changed the value in this transition, if any did.
	changedBy policy.Clause
	// putBackBy names the rule that undid the write's own edit, if any did.
	putBackBy policy.Clause
	// waiting holds what is due but limited, once for each rule that would give it.
	waiting []Need
	// obeyed is whether the situation's want was carried out.
	obeyed bool
}

// transition moves one mark to where the policy wants it, as far as the write may.
// It is the only place where a rule changes a mark.
func transition(p position, s situation, may permissions) position {
	if s.demand.protectedByNewerPolicy {
		return p
	}
	winner, wasOurs := s.demand.winner(p.entry.Value), p.entry.Ours()
	if s.mayPutBack {
		p = putBack(p, s, winner)
	}
	if s.want.verb == expire && p.value.present {
		p = p.set(value{}, s.want.by).disowned()
		p.entry.Once, p.obeyed = s.givenOnceSomewhere, true
	}
	switch {
	case winner == nil:
		p = retire(p, s, may)
	case winner.state == live:
		p = apply(p, s, may, winner)
	default: // Any other rule leaves the mark as it is.
	}
	if may.isNew {
		p = giveAtInitialization(p, s, may, winner)
	}
	if winner == nil {
		p = obey(p, s, may)
	}
	// Its agent is done, and a rule that selects the node only later must not give it again.
	if s.mayPutBack && !p.value.present && s.givenOnceSomewhere && !wasOurs {
		p.entry.Once = true
	}
	p.entry = entryFor(p, s, winner)
	return p
}

func (p position) set(v value, by policy.Clause) position {
	p.value, p.changedBy = v, by
	return p
}

func (p position) wait(m mark, v value, by policy.Clause) position {
	p.waiting = append(p.waiting, Need{Kind: Give, Change: edit{m, p.value, v}.planned(by), Returns: p.entry.HasRelease()})
	return p
}

func (p position) disowned() position {
	p.entry = p.entry.Disowned()
	return p
}

// putBack undoes the write's edit of an unprotected mark, if a rule keeps it on.
// That holds for NoExecute too: the stored node never lacks it, so nobody new is evicted.
func putBack(p position, s situation, winner *claim) position {
	if winner == nil || winner.state == warnOnly {
		return p.disowned()
	}
	othersMayChangeIt := p.value.present && !p.entry.Ours()
	if othersMayChangeIt || winner.sets(p.value) {
		return p
	}
	p = p.set(s.stored, winner.rule.Clause)
	p.putBackBy = winner.rule.Clause
	if !p.entry.Ours() {
		p.entry.Origin = ledger.Added
	}
	return p
}

// apply gives the mark the value that the winning rule declares.
func apply(p position, s situation, may permissions, winner *claim) position {
	if s.releaseOutlived {
		p.entry = p.entry.WithoutRelease()
	}
	if s.demand.released(p.entry, s.now) {
		return p
	}
	found, wanted := p.value, valued(winner.Value)
	leftAlone := !may.record || winner.leavesAlone(p.entry)
	// A taint whose release has run out comes back, whatever is paused or held. NoExecute still takes its turn.
	returns := p.entry.HasRelease() && may.finish && s.mark.Effect != corev1.TaintEffectNoExecute
	paused := may.paused && s.wantedBefore == wanted && !returns
	switch {
	case found.present && leftAlone:
		p.entry = p.entry.WithoutRelease()
		return p
	case found == wanted:
	case found.present && !may.alter(s.mark), paused:
		return p
	case returns || may.set(s.mark, winner):
		p = p.give(s.mark, winner, may)
	case found.present:
		return p.wait(s.mark, wanted, winner.rule.Clause)
	default:
		// What limits one rule does not hold back another that gives the same taint.
		winner = s.demand.last(func(c claim) bool { return c.gives() && may.set(s.mark, &c) })
		if winner == nil {
			return p.waitForAny(s.mark, s.demand.claims)
		}
		p = p.give(s.mark, winner, may)
	}
	p.entry = owned(p.entry.WithoutRelease(), found, winner.rule.ExistingFor(s.mark))
	p.entry.Adopts = s.pool.member && winner.rule.Existing == policy.Adopt
	return p
}

func (p position) give(m mark, c *claim, may permissions) position {
	p = p.set(valued(c.Value), c.rule.Clause)
	p.entry.Evicted = m.Effect == corev1.TaintEffectNoExecute && !may.isNew
	return p
}

func (p position) waitForAny(m mark, claims []claim) position {
	for _, c := range claims {
		if c.gives() {
			p = p.wait(m, valued(c.Value), c.rule.Clause)
		}
	}
	return p
}

// owned returns the entry of a mark that a rule now owns, given what it found there.
func owned(e ledger.Entry, found value, existing policy.Existing) ledger.Entry {
	switch {
	case !found.present:
		e.Origin, e.Previous = ledger.Added, ""
	case !e.Ours():
		e.Origin, e.Previous = ledger.Overrode, found.text
	}
	if e.Origin == ledger.Overrode && existing == policy.Adopt {
		e.Origin = ledger.Adopted
	}
	return e
}

// retire gives back a mark that no rule keeps on any longer.
func retire(p position, s situation, may permissions) position {
	once := s.demand.once()
	// A rule that is edited to OnInitialization stops managing its taint, and never removes it.
	if once != nil && once.rule.Clause.Name == p.entry.Rule && p.entry.Ours() {
		p.entry.Once = true
	}
	e, by, previous := p.entry, ruleNamed(p.entry.Rule), valued(p.entry.Previous)
	due := may.retire || s.keptBefore
	poolKeeps, known := s.pool.keeps(s.mark, e)
	switch {
	case !e.Ours() || e.HasRelease() || !p.value.present:
		return p.disowned()
	case e.Once && once != nil:
		p.entry.Evicted = false
		return p
	case !due || !may.alter(s.mark) || !known:
		return p
	case e.Origin != ledger.Overrode:
		stays := e.Once && !e.GoesWithRule
		if !stays && !s.claimedByOthers && !poolKeeps {
			p = p.set(value{}, by)
		}
	case p.value == previous:
	case !may.set(s.mark, nil):
		p = p.wait(s.mark, previous, by)
		p.waiting[len(p.waiting)-1].Returns = true
		return p
	default:
		p = p.set(previous, by)
	}
	return p.disowned()
}

// giveAtInitialization adds an OnInitialization taint that the node has not had yet. A rule that keeps
// the taint on has the last word on its value.
func giveAtInitialization(p position, s situation, may permissions, winner *claim) position {
	c := s.demand.last(func(c claim) bool { return c.Once && c.state == live })
	if c == nil || p.entry.Once || s.givenBefore {
		return p
	}
	p.entry.Once = true
	found, wanted := p.value, valued(c.Value)
	overrides := winner == nil && found != wanted && !p.entry.Ours() && c.rule.Existing != policy.Keep && may.record
	switch {
	case p.entry.HasRelease() || s.edited: // Somebody has just dealt with it.
	case !found.present || overrides:
		p = p.set(wanted, c.rule.Clause)
		p.entry = owned(p.entry, found, policy.Override)
	}
	return p
}

// obey carries out what a stage wants of a taint that no rule keeps on.
func obey(p position, s situation, may permissions) position {
	switch w := s.want; {
	case w.verb == takeOff && p.value.present && may.finish && may.alter(s.mark):
		p = p.set(value{}, w.by).disowned()
		p.entry.Once = s.givenOnceSomewhere
	case w.verb == giveBack && !p.value.present && may.record:
		if s.stored != valued(w.claim.Value) && !may.set(s.mark, nil) {
			p = p.wait(s.mark, valued(w.claim.Value), w.by)
			p.waiting[len(p.waiting)-1].Returns, p.waiting[len(p.waiting)-1].Yields = true, true
			return p
		}
		p = p.set(valued(w.claim.Value), w.by)
	case w.verb == giveOnce && !p.value.present && may.record:
		if !s.stored.present && !may.set(s.mark, &w.claim) {
			return p.wait(s.mark, valued(w.claim.Value), w.by)
		}
		p = p.set(valued(w.claim.Value), w.by)
		p.entry = owned(p.entry, value{}, policy.Override)
		p.entry.Once = true
	default:
		return p
	}
	p.obeyed = true
	return p
}

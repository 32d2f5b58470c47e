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
	demand Demand
	// stored is the mark's value before the write.
	stored Value
	// edited is whether the write removed the mark or changed its value, with nobody's permission needed.
	edited bool
	// givenOnceSomewhere is whether any rule of the policy could give the taint at initialization.
	givenOnceSomewhere bool
	// givenBefore is whether the stored ledger says that the taint has been given once.
	// An earlier pass may have dropped that entry.
	givenBefore bool
	// mayPutBack is whether the write's edit of the mark has yet to be undone or accepted.
	mayPutBack bool
	// keptBefore is whether a rule kept the mark on the stored node. If none does now, this write has ended that rule.
	keptBefore bool
	// wantedBefore is the value that a rule wanted on the stored node.
	// That change was due before this write, so a pause holds it back, and a new value is left to backfill.
	wantedBefore Value
	// releaseOutlived is whether the rule that a release was made under has stopped applying.
	releaseOutlived bool
	// claimedByOthers is whether another system has claimed the taint in an annotation.
	claimedByOthers bool
	pool            poolClaim
	// wish is what the behaviors want done with the mark, if anything.
	wish Wish
	// stillInitializing is whether the node goes on initializing after this write.
	stillInitializing bool
	now               time.Time
}

// position is where a mark stands: its value on the node, and its ledger entry.
type position struct {
	value Value
	entry ledger.Entry
	// changedBy names the rule that last changed the value in this transition, if any did.
	changedBy policy.Clause
	// putBackBy names the rule that undid the write's own edit, if any did.
	putBackBy policy.Clause
	// waiting holds what is due but limited, once for each rule that would give it.
	waiting []Need
	// obeyed is whether the wish was carried out.
	obeyed bool
}

// transition moves one mark to where the policy wants it, as far as the write may.
// It is the only place where a rule changes a mark.
func transition(p position, s situation, may Permissions) position {
	if s.demand.ProtectedByNewerPolicy {
		return p
	}
	winner, wasOurs := s.demand.Winner(p.entry.Value), p.entry.Ours()
	if s.mayPutBack {
		p = putBack(p, s, winner)
	}
	if s.wish.Verb == Expire && p.value.Present {
		p = p.set(Value{}, s.wish.By).disowned()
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
	// Somebody has taken a startup taint off, as its agent does when it is done.
	// A rule that selects the node later must not give the taint again.
	if s.mayPutBack && !p.value.Present && s.givenOnceSomewhere && !wasOurs {
		p.entry.Once = true
	}
	p.entry = entryFor(p, s, winner)
	return p
}

func (p position) set(v Value, by policy.Clause) position {
	p.value, p.changedBy = v, by
	return p
}

func (p position) wait(m mark, v Value, by policy.Clause) position {
	p.waiting = append(p.waiting, Need{
		Kind: Give, Change: edit{m, p.value, v}.planned(by), Returns: p.entry.HasRelease(),
	})
	return p
}

func (p position) disowned() position {
	p.entry = p.entry.Disowned()
	return p
}

// putBack undoes the write's edit of an unprotected mark, if a rule keeps the mark on.
// That holds for NoExecute too: the stored node never lacks the taint, so no new pod is evicted.
func putBack(p position, s situation, winner *Stake) position {
	if winner == nil || winner.state == warnOnly {
		return p.disowned()
	}
	othersMayChangeIt := p.value.Present && !p.entry.Ours()
	if othersMayChangeIt || winner.Sets(p.value) {
		return p
	}
	p = p.set(s.stored, winner.Rule.Clause)
	p.putBackBy = winner.Rule.Clause
	if !p.entry.Ours() {
		p.entry.Origin = ledger.Added
	}
	return p
}

// apply gives the mark the value that the winning rule declares.
func apply(p position, s situation, may Permissions, winner *Stake) position {
	if s.releaseOutlived {
		p.entry = p.entry.WithoutRelease()
	}
	if s.demand.Released(p.entry, s.now) {
		return p
	}
	found, wanted := p.value, Valued(winner.Value)
	leftAlone := !may.Record || winner.LeavesAlone(p.entry)
	// A taint whose release has run out comes back, whatever is paused or held. NoExecute still takes its turn.
	returns := p.entry.HasRelease() && may.finish && s.mark.Effect != corev1.TaintEffectNoExecute
	paused := may.Paused && s.wantedBefore == wanted && !returns
	// A platform may refuse a change to its pool's taint or label, and with it the write that the change rides in.
	dueBefore := s.wantedBefore == wanted && s.stored == found
	isLeftToBackfill := dueBefore && !may.Retire && !may.finish
	switch {
	case found.Present && leftAlone:
		p.entry = p.entry.WithoutRelease()
		return p
	case found == wanted:
	case found.Present && (isLeftToBackfill || !may.Alter(s.mark)), paused:
		return p
	case returns || may.Set(s.mark, winner):
		p = p.give(s.mark, winner, may)
	case found.Present:
		return p.wait(s.mark, wanted, winner.Rule.Clause)
	default:
		// A limit on the winning rule does not hold back another rule that gives the same taint.
		winner = s.demand.Last(func(c Stake) bool { return c.Gives() && may.Set(s.mark, &c) })
		if winner == nil {
			return p.waitForAny(s.mark, s.demand.Stakes)
		}
		p = p.give(s.mark, winner, may)
	}
	p.entry = owned(p.entry.WithoutRelease(), found, winner.Rule.ExistingFor(s.mark))
	p.entry.Adopts = s.pool.member && winner.Rule.Existing == policy.Adopt
	return p
}

func (p position) give(m mark, c *Stake, may Permissions) position {
	if p.entry.Once && !p.value.Present { // The taint that is added here must go with its rule.
		p.entry.Once, p.entry.Replaces = false, true
	}
	p = p.set(Valued(c.Value), c.Rule.Clause)
	p.entry.Evicted = m.Effect == corev1.TaintEffectNoExecute && !may.isNew
	return p
}

func (p position) waitForAny(m mark, stakes []Stake) position {
	for _, c := range stakes {
		if c.Gives() {
			p = p.wait(m, Valued(c.Value), c.Rule.Clause)
		}
	}
	return p
}

// owned returns the entry of a mark that a rule now owns, given the value that the rule found.
func owned(e ledger.Entry, found Value, existing policy.Existing) ledger.Entry {
	switch {
	case !found.Present:
		e.Origin, e.Previous = ledger.Added, ""
	case !e.Ours():
		e.Origin, e.Previous = ledger.Overrode, found.Text
	}
	if e.Origin == ledger.Overrode && existing == policy.Adopt {
		e.Origin = ledger.Adopted
	}
	return e
}

// retire gives back a mark that no rule keeps on any longer.
func retire(p position, s situation, may Permissions) position {
	once := s.demand.once()
	// A rule that is edited to OnInitialization stops managing its taint, and never removes it.
	if once != nil && once.Rule.Clause.Name == p.entry.Rule && p.entry.Ours() {
		p.entry.Once = true
	}
	e, by, previous := p.entry, ruleNamed(p.entry.Rule), Valued(p.entry.Previous)
	due := may.Retire || s.keptBefore
	poolKeeps, known := s.pool.keeps(s.mark, e)
	switch {
	case !e.Ours() || e.HasRelease() || !p.value.Present:
		return p.disowned()
	case e.Once && once != nil:
		p.entry.Evicted = false
		return p
	case !due || !may.Alter(s.mark) || !known:
		return p
	case e.Origin != ledger.Overrode:
		stays := e.Once && !e.GoesWithRule
		if !stays && !s.claimedByOthers && !poolKeeps {
			p = p.set(Value{}, by)
		}
	case p.value == previous:
	case !may.Set(s.mark, nil):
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
func giveAtInitialization(p position, s situation, may Permissions, winner *Stake) position {
	c := s.demand.Last(func(c Stake) bool { return c.Once && c.state == live })
	if c == nil || p.entry.WasGivenOnce() || s.givenBefore {
		return p
	}
	p.entry.Once = true
	found, wanted := p.value, Valued(c.Value)
	overrides := winner == nil && found != wanted && !p.entry.Ours() && c.Rule.Existing != policy.Keep && may.Record
	switch {
	case p.entry.HasRelease() || s.edited: // Somebody has just removed or changed the taint.
	case !found.Present || overrides:
		p = p.set(wanted, c.Rule.Clause)
		p.entry = owned(p.entry, found, policy.Override)
	}
	return p
}

// obey carries out a wish for a taint that no rule keeps on.
func obey(p position, s situation, may Permissions) position {
	switch w := s.wish; {
	case w.Verb == TakeOff && p.value.Present && may.finish && may.Alter(s.mark):
		p = p.set(Value{}, w.By).disowned()
		p.entry.Once = s.givenOnceSomewhere
	case w.Verb == GiveBack && !p.value.Present && may.Record:
		if s.stored != Valued(w.Stake.Value) && !may.Set(s.mark, nil) {
			p = p.wait(s.mark, Valued(w.Stake.Value), w.By)
			p.waiting[len(p.waiting)-1].Returns, p.waiting[len(p.waiting)-1].Yields = true, true
			return p
		}
		p = p.set(Valued(w.Stake.Value), w.By)
	case w.Verb == GiveOnce && !p.value.Present && may.Record:
		if !s.stored.Present && !may.Set(s.mark, &w.Stake) {
			return p.wait(s.mark, Valued(w.Stake.Value), w.By)
		}
		p = p.set(Valued(w.Stake.Value), w.By)
		p.entry = owned(p.entry, Value{}, policy.Override)
		p.entry.Once = true
	default:
		return p
	}
	p.obeyed = true
	return p
}

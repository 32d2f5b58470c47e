package policy

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// violation is an edit that a rule or guard does not allow the actor to make.
type violation struct {
	edit
	by []*rule
}

// restrictions returns the rules and guards whose leave the edit needs.
func (s *planner) restrictions(e edit) []*rule {
	var rules []*rule
	if e.was {
		rules = s.before.claims[e.mark].protectors()
	}
	if e.is {
		rules = append(rules, s.addGuards(e.mark)...)
	}
	if len(rules) == 0 || e.is && s.callsFor(e) {
		return nil
	}
	slices.SortFunc(rules, func(a, b *rule) int { return a.order - b.order })
	return slices.Compact(rules)
}

// addGuards returns the guards that restrict adding the taint. They are looked
// for on both versions of the node, or one write could relabel its way past them.
func (s *planner) addGuards(m mark) []*rule {
	var guards []*rule
	for _, o := range []*outlook{s.before, s.requested()} {
		for _, found := range o.matches {
			if r := found.rule; r.restrictsAdd && found.unknown == nil && s.enforced(r) && r.guards(m) {
				guards = append(guards, r)
			}
		}
	}
	return guards
}

// requested is the outlook on the node as the write has it.
func (s *planner) requested() *outlook {
	if s.after == nil {
		s.after = s.look(s.write.New, s.marks)
	}
	return s.after
}

// callsFor reports whether the edit only does what a rule would do itself.
func (s *planner) callsFor(e edit) bool {
	w := s.before.claims[e.mark].winner(e.from)
	if !e.was {
		w = s.requested().claims[e.mark].winner(e.to)
	}
	if w == nil || w.standing != live || w.value != e.to {
		return false
	}
	return !e.was || w.rule.existing != existingKeep || s.ledger.entries[e.mark].Origin != originOthers
}

// refusers returns those of the rules that do not allow the actor.
func (s *planner) refusers(rules []*rule) []*rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r *rule) bool {
		return r != unknownProtector && s.policy.allows(r, s.write.Actor)
	})
}

// judgeEdits finds the forbidden edits. While a node initializes they are put
// right instead, since a denial would stop it from joining.
func (s *planner) judgeEdits() {
	for _, e := range editsBetween(s.stored.taints, s.marks.taints) {
		switch by := s.refusers(s.restrictions(e)); {
		case len(by) == 0:
		case s.initializing:
			s.marks, s.blame[e.mark] = s.marks.reverted(e.mark, s.stored), s.nameOf(by[0], e.mark)
			s.warnf("%s is protected by %s, so this change was undone", e.text(), s.describe(by[0], e.mark))
		default:
			s.violations = append(s.violations, violation{edit: e, by: by})
		}
	}
}

// acceptEdits brings the ledger in line with the edits that stand.
func (s *planner) acceptEdits() {
	for _, e := range editsBetween(s.stored.taints, s.marks.taints) {
		if e.was && len(s.before.claims[e.mark].protectors()) > 0 && len(s.restrictions(e)) > 0 {
			s.release(e)
		} else {
			s.accept(e)
		}
	}
	for m, recorded := range s.ledger.entries {
		if isLabel(m) && !s.marks.agreeOn(m, s.stored) {
			to, is := s.marks.get(m)
			if is && recorded.Origin != originAdded {
				// The label was somebody's before it was ours, and selection still reads it.
				s.ledger.entries[m] = entry{Value: to}
			}
			s.accept(edit{mark: m, from: recorded.Value, to: to, was: true, is: is})
		}
	}
}

// accept notes an edit that needed nobody's leave. Whether it is put back depends
// on the rules that apply once the whole write is taken into account.
func (s *planner) accept(e edit) {
	recorded, known := s.ledger.entries[e.mark]
	switch {
	case recorded.Release != nil && e.is: // It has been put back.
		recorded.Release, recorded.Value = nil, e.to
	case recorded.Release != nil:
		recorded = recorded.afterRemoval()
		recorded.Release = &release{By: recorded.Release.By, At: recorded.Release.At, Removed: true}
	case !e.is:
		recorded = recorded.afterRemoval()
		fallthrough
	default:
		s.edited[e.mark] = e
	}
	if known {
		s.ledger.entries[e.mark] = recorded
	}
}

// afterRemoval forgets the value that the mark had before it was ours.
func (e entry) afterRemoval() entry {
	if e.Origin != originOthers {
		e.Origin, e.Previous = originAdded, ""
	}
	return e
}

// release records an allowed removal or change, so that it is not undone.
func (s *planner) release(e edit) {
	on := s.before.claims[e.mark]
	recorded := s.ledger.entries[e.mark]
	if !e.is {
		recorded = recorded.afterRemoval()
	}
	recorded.Value, recorded.Evicted = e.to, false
	recorded.Release = &release{By: s.write.Actor.Username, At: s.world.Now.UTC().Truncate(time.Millisecond), Removed: !e.is}
	s.ledger.entries[e.mark] = recorded
	s.released = append(s.released, e.change(on.protectors()[0].name))
}

// releaseEnd returns when a release runs out, or the zero time if it does not.
func releaseEnd(r *release, on claims) time.Time {
	var end time.Time
	for _, protector := range on.protectors() {
		if at := r.At.Add(protector.releaseFor); protector.releaseFor > 0 && (end.IsZero() || at.Before(end)) {
			end = at
		}
	}
	return end
}

// carryWitnesses decides what a relabel leaves behind. The witnesses of the
// stored node keep its protected taints in place, unless the actor may remove them.
func (s *planner) carryWitnesses() {
	visible := labels.Set(s.marks.visible(&s.ledger).labels)
	for m, on := range s.before.claims {
		protectors := on.protectors()
		relabelled := slices.ContainsFunc(on, func(c claim) bool {
			return (c.standing == live || c.standing == frozen) && !c.rule.selectsLabels(visible)
		})
		value, present := s.marks.get(m)
		if !relabelled || !present || len(protectors) == 0 {
			continue
		}
		recorded, known := s.ledger.entries[m]
		if !known {
			recorded.Value = value
		}
		recorded.Matched = on.witnesses()
		if len(s.refusers(protectors)) == 0 {
			recorded.Matched = nil
			s.lifted = append(s.lifted, m)
		}
		s.ledger.entries[m] = recorded
	}
}

// nameOf returns the rule's name, or for an unknown protector what the ledger calls it.
func (s *planner) nameOf(r *rule, m mark) string {
	if r == unknownProtector {
		return s.ledger.entries[m].Rule
	}
	return r.name
}

func (s *planner) describe(r *rule, m mark) string {
	if r == unknownProtector && s.nameOf(r, m) == "" {
		return "the node's ledger"
	}
	return (&rule{kind: r.kind, name: s.nameOf(r, m)}).String()
}

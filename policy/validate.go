package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Reason classifies a [Denial].
type Reason string

// The reasons for a [Denial].
const (
	// Forbidden: the actor is not allowed to make this change to a taint.
	Forbidden Reason = "forbidden"
	// Tampered: the write changes the ledger, which only the mutating webhook may.
	Tampered Reason = "ledger"
	// Unrecorded: the change may be allowed, but the ledger does not record it.
	// The same write can succeed when it is tried again.
	Unrecorded Reason = "unrecorded"
	// Unhandled: the write is a touch that the mutating webhook did not see.
	Unhandled Reason = "unhandled"
)

// Denial is the validating webhook's refusal of a write.
type Denial struct {
	Reason Reason
	// Message says what was refused, by which rule, and what to do next.
	Message string
	// Changes is what the write tried to do to protected taints.
	Changes []Change
}

// Validate judges an update as it stands after all mutation, and returns nil if
// it may be stored. sealed is whether the new ledger bears a true seal.
//
// What a sealed ledger records is accepted whatever this policy says. The two
// webhook calls for one write can reach replicas that hold different policies,
// and planning again here would then deny innocent writes.
func (p *Policy) Validate(world World, w Write, sealed bool) *Denial {
	if w.Old == nil {
		return nil
	}
	changed := !sameLedger(w.Old.Annotations, w.New.Annotations)
	sealed = sealed && changed && w.mutable()
	emptied := changed && !hasLedger(w.New.Annotations) && w.mutable()
	edits := editsBetween(w.Old.Spec.Taints, w.New.Spec.Taints)
	if sealed && len(edits) > 0 {
		edits = slices.DeleteFunc(edits, decodeLedger(w.New.Annotations).records)
	}

	if len(edits) > 0 || emptied {
		s := job{policy: p, world: world, write: w}.start()
		s.before = s.look(w.Old, s.stored)
		forbidden, unrecorded := s.sortEdits(edits)
		switch {
		case emptied && s.wouldEmptyLedger(forbidden):
			changed = false
		case len(forbidden) > 0 && !s.initializing:
			return s.denyForbidden(forbidden)
		case len(unrecorded) > 0:
			return s.denyUnrecorded(unrecorded)
		}
	}
	switch {
	case changed && !sealed:
		return denyTampering(w)
	case w.touches():
		return &Denial{Reason: Unhandled, Message: "the mutating webhook did not handle this touch; try again"}
	default:
		return nil
	}
}

// records reports whether the mutating webhook, which wrote this ledger, knew of
// the edit. One made by a later webhook is not recorded.
func (l ledger) records(e edit) bool {
	recorded, known := l.entries[e.mark]
	if recorded.protected || !e.was {
		return known && e.is && recorded.Value == e.to
	}
	return true
}

// sortEdits finds the edits that the actor may not make, and the edits that may
// be stored only together with a ledger that records them.
func (s *planner) sortEdits(edits []edit) (forbidden []violation, unrecorded []edit) {
	for _, e := range edits {
		on, restrictions := s.before.claims[e.mark], s.restrictions(e)
		by := s.refusers(restrictions)
		if len(by) > 0 && !on.has(unknownProtector) {
			forbidden = append(forbidden, violation{edit: e, by: by})
		}
		needsRelease := len(restrictions) > 0 && len(on.protectors()) > 0 && !s.initializing && s.stillWanted(e)
		if e.was && (needsRelease || s.ledger.entries[e.mark].protected) {
			unrecorded = append(unrecorded, e)
		}
	}
	return forbidden, unrecorded
}

// stillWanted reports whether a rule would undo the edit if no release were recorded.
func (s *planner) stillWanted(e edit) bool {
	winner := s.requested().claims[e.mark].winner(e.from)
	return winner != nil && winner.standing == live
}

// wouldEmptyLedger stands in for the seal that an emptied ledger cannot carry:
// it reports whether this policy, too, would end every entry and leave the marks
// as the write has them, without the forbidden edits being made by the actor.
func (s *planner) wouldEmptyLedger(forbidden []violation) bool {
	j := s.job
	node, requested := *j.write.New, s.marks
	var concerned []mark
	for _, v := range forbidden {
		requested = requested.reverted(v.mark, s.stored)
		concerned = append(concerned, v.mark)
	}
	for m := range s.ledger.entries {
		concerned = append(concerned, m)
	}
	node.Spec.Taints = requested.taints
	j.write.New = &node

	// A touch has been taken out by now, so the write may have been of any of these kinds.
	return slices.ContainsFunc([]*touch{nil, {}, {unpaced: true}}, func(kind *touch) bool {
		j.touch = kind
		again := j.run()
		if again.unrecorded || len(again.violations) > 0 || len(again.ledger.entries) == 0 && again.needsLedger() {
			return false
		}
		return !slices.ContainsFunc(concerned, func(m mark) bool {
			_, survives := again.ledger.entries[m]
			return survives || !again.marks.agreeOn(m, s.marks)
		})
	})
}

func (s *planner) denyForbidden(forbidden []violation) *Denial {
	d := &Denial{Reason: Forbidden}
	var sentences []string
	for _, v := range forbidden {
		verb := map[Action]string{Add: "add", Remove: "remove", Update: "change"}[v.planned("").Action]
		var protectors []string
		for _, r := range v.by {
			d.Changes = append(d.Changes, v.change(r.name))
			protectors = append(protectors, fmt.Sprintf("%s, which allows %s", r, s.policy.allowed(r)))
		}
		sentences = append(sentences, fmt.Sprintf("%q may not %s taint %s on node %s: it is protected by %s",
			s.write.Actor.Username, verb, v.text(), s.write.Old.Name, strings.Join(protectors, ", and by ")))
	}
	d.Message = strings.Join(sentences, "; ") + ". Ask someone who is allowed, or change the policy"
	return d
}

func (s *planner) denyUnrecorded(edits []edit) *Denial {
	d := &Denial{Reason: Unrecorded}
	cause := "the mutating webhook did not record the change"
	var taints []string
	for _, e := range edits {
		d.Changes = append(d.Changes, e.change(s.ledger.entries[e.mark].Rule))
		taints = append(taints, e.text())
		switch {
		case s.policy.hash == "":
			cause = "no valid policy is in force to say who may change it"
		case errors.Is(s.ledger.problem, errNewerLedger):
			cause = errNewerLedger.Error()
		case s.before.claims[e.mark].has(unknownProtector):
			cause = "this replica does not yet have the policy that protects it"
		}
	}
	d.Message = fmt.Sprintf("taint %s on node %s is protected, and %s; try again", strings.Join(taints, ", "), s.write.Old.Name, cause)
	return d
}

func denyTampering(w Write) *Denial {
	d := &Denial{Reason: Tampered, Message: fmt.Sprintf(
		"only taintkeeper may change the taintkeeper.io/ annotations of node %s; leave them as they are", w.Old.Name)}
	if w.mutable() {
		d.Message += " and try again"
	}
	return d
}

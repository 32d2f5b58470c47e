package planner

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Reason classifies a [Denial], or a [Change] that the journal keeps.
type Reason string

// The reasons for a [Denial].
const (
	// Forbidden means that the actor is not allowed to make this change to a taint.
	Forbidden Reason = "forbidden"
	// Tampered means that the write changes the ledger, which only the mutating webhook may.
	Tampered Reason = "ledger"
	// Unrecorded means that the change may be allowed, but the ledger does not record it.
	// The same write can succeed when it is tried again.
	Unrecorded Reason = "unrecorded"
	// Invalid means that the write asks for an end that cannot be given.
	Invalid Reason = "invalid"
	// Unhandled means that the write is a touch that the mutating webhook did not see.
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

// Validate judges an update as it stands after all mutation, and returns nil if it may be stored.
//
// What a sealed ledger records is accepted whatever this policy says. The two
// webhook calls for one write can reach replicas that hold different policies,
// and planning again here would then deny innocent writes.
func Validate(p *policy.Policy, world World, w Write, sealed bool) *Denial {
	if w.Old == nil {
		return nil
	}
	changed := !ledger.Same(w.Old.Annotations, w.New.Annotations)
	sealed = sealed && changed && w.mutable()
	emptied := changed && !ledger.Present(w.New.Annotations) && w.mutable()
	edits := editsBetween(w.Old.Spec.Taints, w.New.Spec.Taints)
	if sealed && len(edits) > 0 {
		l := ledger.Decode(w.New.Annotations)
		edits = slices.DeleteFunc(edits, func(e edit) bool { return records(l, e) })
	}
	noRoom := crowded(w.Old.Annotations) || crowded(w.New.Annotations)
	unrecordedRelabel := !sealed && noRoom && !maps.Equal(w.Old.Labels, w.New.Labels)

	if len(edits) > 0 || emptied || unrecordedRelabel || timedIn(w) != nil {
		r := newRequest(p, world, w, nil)
		before, how := begin(r)
		a := newAuthorizer(r, before, how)
		forbidden, unrecorded := sortEdits(a, edits)
		switch refusal := refuseTimed(a, timedIn(w)); {
		case emptied && timedIn(w) == nil && wouldEmptyLedger(r, before.state, forbidden):
			changed = false
		case len(forbidden) > 0 && !how.May.Initializing:
			return denyForbidden(p, w, forbidden)
		case refusal != nil:
			return refusal
		case len(unrecorded) > 0:
			return denyUnrecorded(p, w, before, unrecorded)
		case unrecordedRelabel && !how.May.Initializing:
			if shed := shedByRelabel(a); len(shed) > 0 {
				return denyRelabel(p, w, shed)
			}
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

// records reports whether the mutating webhook knew of the edit when it wrote this ledger.
// An edit by a later webhook is not recorded.
func records(l ledger.Ledger, e edit) bool {
	entry, recorded := l.Entries[e.mark]
	if entry.Protected || !e.from.Present {
		return recorded && e.to == Valued(entry.Value)
	}
	return true
}

// sortEdits finds the edits that the actor may not make, and the edits that may
// be stored only together with a ledger that records them.
func sortEdits(a *authorizer, edits []edit) (forbidden []violation, unrecorded []edit) {
	for _, e := range edits {
		restrictions := a.restrictions(e)
		if by := a.refusers(restrictions); len(by) > 0 && !a.before.Demands[e.mark].ProtectedByNewerPolicy {
			forbidden = append(forbidden, violation{e, by})
		}
		listed := e.from.Present && a.before.ledger.Entries[e.mark].Protected
		needsRelease := a.isRelease(e, restrictions) && !a.before.ledger.Initializing &&
			stillWanted(a.requested().Demands[e.mark], e)
		if listed || needsRelease {
			unrecorded = append(unrecorded, e)
		}
	}
	return forbidden, unrecorded
}

// stillWanted reports whether a rule would undo the edit if no release were recorded.
func stillWanted(d Demand, e edit) bool {
	return d.Winner(e.from.Text).applies()
}

// shedByRelabel returns the taints that would lose a protector through the new
// labels, because the stored ledger does not record the old ones.
func shedByRelabel(a *authorizer) (shed []violation) {
	after := a.requested()
	for _, t := range a.before.marks.Taints {
		m := taint.IDOf(t)
		d := a.before.Demands[m]
		refusers := a.refusers(d.protectors())
		if len(refusers) == 0 {
			continue
		}
		for h := range d.each {
			protects := slices.ContainsFunc(d.protectors(), func(p protector) bool { return p.Clause == h.Clause })
			if protects && rulesOut(&h.Selection, after.Subject) && !after.Demands[m].Has(h.Clause.Name) {
				shed = append(shed, violation{edit{mark: m, from: Valued(t.Value)}, refusers})
				break
			}
		}
	}
	return shed
}

// wouldEmptyLedger stands in for the seal that an emptied ledger cannot carry. It plans the write again without the
// forbidden edits. It reports whether this policy, too, would end every entry and leave the marks as the write has
// them.
func wouldEmptyLedger(r request, stored state, forbidden []violation) bool {
	result := marksOf(r.write.New)
	requested, concerned := result, slices.Collect(maps.Keys(stored.ledger.Entries))
	for _, v := range forbidden {
		requested = requested.reverted(v.mark, stored.marks)
		concerned = append(concerned, v.mark)
	}
	untouched := requested
	for _, m := range concerned {
		untouched = untouched.reverted(m, stored.marks)
	}
	node := r.write.New
	empties := func(brought Marks, kind *Touch) bool {
		r.write.New, r.touch = nodeWith(node, brought, node.Annotations), kind
		o := run(r)
		again := o.after
		keepsEmptyLedger := again.ledger.Empty() && needsLedger(r, stored.ledger, again)
		keepsGuarding := stored.ledger.Guarded != "" && again.ledger.Guarded != ""
		if !o.may.Record || o.judged.refused() || keepsEmptyLedger || keepsGuarding {
			return false
		}
		return !slices.ContainsFunc(concerned, func(m mark) bool {
			_, survives := again.ledger.Entries[m]
			return survives || again.marks.Get(m) != result.Get(m)
		})
	}
	// The mutating webhook has taken any touch annotation out, so try each kind of touch that the write may have been.
	kinds := []*Touch{nil, {}, {unpaced: true}, {unpaced: true, Spare: idsOf(result.Taints)}}
	return slices.ContainsFunc(kinds, func(kind *Touch) bool { return empties(requested, kind) }) ||
		empties(untouched, &Touch{})
}

// protection says which rules and guards refuse the edit, and whom each allows.
func protection(p *policy.Policy, v violation) (text string, changes []Change) {
	var parts []string
	for _, by := range v.by {
		changes = append(changes, v.attempted(by.Clause))
		who := by.String()
		if by.Description != "" {
			who += " (" + by.Description + ")"
		}
		parts = append(parts, fmt.Sprintf("%s, which allows %s", who, p.Allowed(*by.allow)))
	}
	return "protected by " + strings.Join(parts, ", and by "), changes
}

func denyForbidden(p *policy.Policy, w Write, forbidden []violation) *Denial {
	d := &Denial{Reason: Forbidden}
	var sentences []string
	for _, v := range forbidden {
		protected, changes := protection(p, v)
		verb := map[Action]string{Add: "add", Remove: "remove", Update: "change"}[changes[0].Action]
		d.Changes = append(d.Changes, changes...)
		sentences = append(sentences, fmt.Sprintf("%q may not %s taint %s on node %s: it is %s",
			w.Actor.Username, verb, v.edit, w.Old.Name, protected))
	}
	d.Message = strings.Join(sentences, "; ") + ". Ask someone who is allowed, or change the policy"
	return d
}

func denyRelabel(p *policy.Policy, w Write, shed []violation) *Denial {
	protected, changes := protection(p, shed[0])
	return &Denial{Reason: Forbidden, Changes: changes, Message: fmt.Sprintf(
		"%q may not relabel node %s: its taint %s is %s, and its annotations have no room to record that. "+
			"Remove large annotations first, or ask someone who is allowed",
		w.Actor.Username, w.Old.Name, shed[0].edit, protected)}
}

func denyUnrecorded(p *policy.Policy, w Write, before *version, edits []edit) *Denial {
	d := &Denial{Reason: Unrecorded}
	cause := "the mutating webhook did not record the change"
	var taints []string
	for _, e := range edits {
		d.Changes = append(d.Changes, e.attempted(ruleNamed(before.ledger.Entries[e.mark].Rule)))
		taints = append(taints, e.String())
		switch {
		case p.ID == "":
			cause = "no valid policy is in force to say who may change it"
		case !p.Knows(before.ledger.Entries[e.mark].Rule):
			cause = "its team has no policy in force to say who may change it"
		case errors.Is(before.ledger.Problem, ledger.ErrNewer):
			cause = ledger.ErrNewer.Error()
		case before.Demands[e.mark].ProtectedByNewerPolicy:
			cause = "this replica does not yet have the policy that protects it"
		}
	}
	d.Message = fmt.Sprintf("taint %s on node %s is protected, and %s; try again",
		strings.Join(taints, ", "), w.Old.Name, cause)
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

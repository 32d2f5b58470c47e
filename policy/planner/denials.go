package planner

import (
	"errors"
	"fmt"
	"strings"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// protection says which rules and guards refuse the edit, and whom each allows.
func protection(p *policy.Policy, v violation) (text string, changes []Change) {
	var parts []string
	for _, by := range v.by {
		changes = append(changes, v.attempted(by.clause))
		who := by.String()
		if by.description != "" {
			who += " (" + by.description + ")"
		}
		parts = append(parts, fmt.Sprintf("%s, which allows %s", who, p.Allowed(by.allow)))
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
			"Remove large annotations first, or ask someone who is allowed", w.Actor.Username, w.Old.Name, shed[0].edit, protected)}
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
	d.Message = fmt.Sprintf("taint %s on node %s is protected, and %s; try again", strings.Join(taints, ", "), w.Old.Name, cause)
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

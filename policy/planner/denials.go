package planner

import (
	"errors"
	"fmt"
	"strings"

	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// protection says which rules and guards refuse the edit, and whom each allows.
func (c court) protection(v violation) (text string, changes []Change) {
	var parts []string
	for _, p := range v.by {
		changes = append(changes, v.attempted(p.clause))
		who := p.String()
		if p.description != "" {
			who += " (" + p.description + ")"
		}
		parts = append(parts, fmt.Sprintf("%s, which allows %s", who, c.policy.Allowed(p.allow)))
	}
	return "protected by " + strings.Join(parts, ", and by "), changes
}

func (c court) denyForbidden(forbidden []violation) *Denial {
	d := &Denial{Reason: Forbidden}
	var sentences []string
	for _, v := range forbidden {
		protection, changes := c.protection(v)
		verb := map[Action]string{Add: "add", Remove: "remove", Update: "change"}[changes[0].Action]
		d.Changes = append(d.Changes, changes...)
		sentences = append(sentences, fmt.Sprintf("%q may not %s taint %s on node %s: it is %s",
			c.write.Actor.Username, verb, v.edit, c.write.Old.Name, protection))
	}
	d.Message = strings.Join(sentences, "; ") + ". Ask someone who is allowed, or change the policy"
	return d
}

func (c court) denyRelabel(shed []violation) *Denial {
	protection, changes := c.protection(shed[0])
	return &Denial{Reason: Forbidden, Changes: changes, Message: fmt.Sprintf(
		"%q may not relabel node %s: its taint %s is %s, and its annotations have no room to record that. "+
			"Remove large annotations first, or ask someone who is allowed", c.write.Actor.Username, c.write.Old.Name, shed[0].edit, protection)}
}

func (c court) denyUnrecorded(edits []edit) *Denial {
	d := &Denial{Reason: Unrecorded}
	cause := "the mutating webhook did not record the change"
	var taints []string
	for _, e := range edits {
		d.Changes = append(d.Changes, e.attempted(ruleNamed(c.stored.ledger.Entries[e.mark].Rule)))
		taints = append(taints, e.String())
		switch {
		case c.policy.Hash == "":
			cause = "no valid policy is in force to say who may change it"
		case errors.Is(c.stored.ledger.Problem, ledger.ErrNewer):
			cause = ledger.ErrNewer.Error()
		case c.before.demands[e.mark].protectedByNewerPolicy:
			cause = "this replica does not yet have the policy that protects it"
		}
	}
	d.Message = fmt.Sprintf("taint %s on node %s is protected, and %s; try again", strings.Join(taints, ", "), c.write.Old.Name, cause)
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

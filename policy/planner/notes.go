package planner

import (
	"fmt"
	"strings"
)

// Note tells of a step in a node's life that its changes alone do not show.
type Note struct {
	// Event is the reason for an Event, if the step deserves one.
	Event   string
	Message string
}

// notes compares the records before and after the write.
func (o outcome) notes() (all []Note) {
	if !o.ledgerChanged {
		return nil
	}
	isNew := func(w Wait) bool {
		for _, p := range o.stored.ledger.Rules {
			if p.Phase == string(w.Phase) && p.Since.Equal(w.Since) {
				return false
			}
		}
		return true
	}
	for _, w := range o.waits {
		if isNew(w) {
			all = append(all, Note{map[Phase]string{Draining: "DrainStarted"}[w.Phase], w.String()})
		}
	}
	for _, u := range o.before.untils {
		switch wasOn, isOn := u.isOn(o.stored.marks), u.isOn(o.next.marks); {
		case u.rebooted && isOn && !wasOn:
			all = append(all, Note{"TaintedAfterReboot", fmt.Sprintf("the node has rebooted, so %s waits again", u.rule.Clause)})
		case !wasOn || isOn || !u.over() || o.touch == nil:
		case len(u.missing) > 0:
			all = append(all, Note{"WaitTimedOut", fmt.Sprintf("%s gave up waiting for %s", u.rule.Clause, strings.Join(u.missing, ", "))})
		default:
			all = append(all, Note{Message: fmt.Sprintf("all that %s waited for is there", u.rule.Clause)})
		}
	}
	return all
}

package policy

import (
	"fmt"
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Action is what happens to a taint or label.
type Action string

// The actions of a [Change].
const (
	Add    Action = "add"
	Remove Action = "remove"
	// Update is a change of value.
	Update Action = "update"
	// Restore puts back what the same write removed or changed.
	Restore Action = "restore"
)

// Change is one action on one taint or label.
type Change struct {
	// Taint is written as kubectl writes it. It is empty for a label.
	Taint string `json:"taint,omitempty"`
	// Label is KEY=VALUE. It is empty for a taint.
	Label  string `json:"label,omitempty"`
	Action Action `json:"action"`
	// Rule names the rule or guard behind the change.
	Rule string `json:"rule"`
	// From is what a planned Update replaces.
	From string `json:"from,omitempty"`
	// To is what an actor's Update of a protected taint would put in its place.
	To string `json:"to,omitempty"`
}

// String describes the change, as in "add taint a=b:NoSchedule".
func (c Change) String() string {
	if c.Label != "" {
		return fmt.Sprintf("%s label %s", c.Action, c.Label)
	}
	return fmt.Sprintf("%s taint %s", c.Action, c.Taint)
}

func markText(m mark, value string) string {
	if isLabel(m) {
		return m.Key + "=" + value
	}
	return taint.Text(m.With(value))
}

func newChange(m mark, value string, action Action, rule string) Change {
	if isLabel(m) {
		return Change{Label: markText(m, value), Action: action, Rule: rule}
	}
	return Change{Taint: markText(m, value), Action: action, Rule: rule}
}

// text names the mark as it was before the edit, if it was there.
func (e edit) text() string {
	if e.was {
		return markText(e.mark, e.from)
	}
	return markText(e.mark, e.to)
}

// planned describes an edit of the planner's, by what it results in.
func (e edit) planned(rule string) Change {
	switch {
	case !e.is:
		return newChange(e.mark, e.from, Remove, rule)
	case !e.was:
		return newChange(e.mark, e.to, Add, rule)
	default:
		c := newChange(e.mark, e.to, Update, rule)
		c.From = e.text()
		return c
	}
}

// change describes an edit of the actor's, by the taint that it is done to.
func (e edit) change(rule string) Change {
	c := e.planned(rule)
	if c.Action == Update {
		c.Taint, c.To, c.From = c.From, c.Taint, ""
	}
	return c
}

// changes lists what the planner did to the node that the write brought.
func (s *planner) changes() []Change {
	var all []Change
	requested := marksOf(s.write.New)
	for _, m := range slices.SortedFunc(maps.Keys(s.blame), taint.Compare) {
		if s.marks.agreeOn(m, requested) {
			continue
		}
		e := edit{mark: m}
		e.from, e.was = requested.get(m)
		e.to, e.is = s.marks.get(m)
		c := e.planned(s.blame[m])
		if e.is && s.marks.agreeOn(m, s.stored) {
			c.Action = Restore
		}
		all = append(all, c)
	}
	return all
}

func (s *planner) evictions() []Change {
	var all []Change
	for _, m := range slices.SortedFunc(maps.Keys(s.deferred), taint.Compare) {
		all = append(all, s.deferred[m])
	}
	return all
}

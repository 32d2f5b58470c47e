package planner

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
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

// Change is one action on one taint or label, as text.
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

// Edit is a planned [Change] with its parts kept apart, for programs to work with.
type Edit struct {
	Action Action
	// Taint is the taint that results or, for Remove, the one that goes. For a
	// label it has the label's key and value, and no effect.
	Taint corev1.Taint
	// Previous is the value that is replaced, if Replaces says that one is.
	Previous string
	Replaces bool
	// By is what calls for the edit.
	By policy.Clause
	// Drains marks a NoExecute that is due only after a drain, and the NoSchedule that comes before it.
	Drains bool
}

// IsLabel reports whether the edit is of a label.
func (e Edit) IsLabel() bool { return e.Taint.Effect == "" }

// Change returns the edit as text.
func (e Edit) Change() Change {
	m := taint.IDOf(e.Taint)
	c := Change{Taint: markText(m, e.Taint.Value), Action: e.Action, Rule: e.By.Name}
	if e.IsLabel() {
		c.Taint, c.Label = "", c.Taint
	}
	if e.Replaces {
		c.From = markText(m, e.Previous)
	}
	return c
}

// String describes the edit, as in "add taint a=b:NoSchedule".
func (e Edit) String() string { return e.Change().String() }

// Changes returns the edits as text.
func Changes(edits []Edit) (all []Change) {
	for _, e := range edits {
		all = append(all, e.Change())
	}
	return all
}

func markText(m mark, text string) string {
	if policy.IsLabel(m) {
		return m.Key + "=" + text
	}
	return taint.Text(m.With(text))
}

// String names the mark as it was before the edit, if it was there.
func (e edit) String() string { return markText(e.mark, cmp.Or(e.from, e.to).text) }

// planned describes an edit of the planner's, by what it results in.
func (e edit) planned(by policy.Clause) Edit {
	switch {
	case !e.to.present:
		return Edit{Action: Remove, Taint: e.mark.With(e.from.text), By: by}
	case !e.from.present:
		return Edit{Action: Add, Taint: e.mark.With(e.to.text), By: by}
	default:
		return Edit{Action: Update, Taint: e.mark.With(e.to.text), Previous: e.from.text, Replaces: true, By: by}
	}
}

// attempted describes an edit of the actor's, by the taint that it is done to.
func (e edit) attempted(by policy.Clause) Change {
	c := e.planned(by).Change()
	if c.Action == Update {
		c.Taint, c.To, c.From = c.From, c.Taint, ""
	}
	return c
}

// edits lists what the planner did to the node that the write brought.
func (o outcome) edits() (all []Edit) {
	for _, m := range sortedMarks(o.changedBy) {
		e := edit{m, marksOf(o.write.New).get(m), o.next.marks.get(m)}
		if e.from == e.to {
			continue
		}
		planned := e.planned(o.changedBy[m])
		if e.to.present && e.to == o.stored.marks.get(m) {
			planned.Action = Restore
		}
		all = append(all, planned)
	}
	return all
}

// due lists the taints that wait for backfill.
func (o outcome) due() (paced, capped []Edit) {
	for _, m := range sortedMarks(o.waiting) {
		if m.Effect == corev1.TaintEffectNoExecute {
			paced = append(paced, o.waiting[m])
		} else {
			capped = append(capped, o.waiting[m])
		}
	}
	return paced, capped
}

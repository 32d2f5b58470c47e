package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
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
	// Keep leaves a taint on a node that no longer matches, or where the taint is no longer protected.
	Keep Action = "keep"
)

// Change is one action on one taint or label.
type Change struct {
	Action Action
	// Taint is the taint that results or, for Remove, the one that goes. For a
	// label it has the label's key and value, and no effect.
	Taint corev1.Taint
	// Previous is the value that is replaced, if Replaces says that one is.
	Previous string
	Replaces bool
	// By is the rule or guard behind the change.
	By policy.Clause
	// Reason is set on a change that the journal keeps.
	Reason Reason
	// Attempted marks an actor's own change to the value of a protected taint.
	// Its Text is the taint with the old value.
	Attempted bool
	// Drains marks a NoExecute that keeps to disruption budgets, and the NoSchedule that comes before it in a drain.
	Drains bool
}

// IsLabel reports whether the change is of a label.
func (c Change) IsLabel() bool { return c.Taint.Effect == "" }

// IsNoExecute reports whether the change is of a NoExecute taint.
func (c Change) IsNoExecute() bool { return c.Taint.Effect == corev1.TaintEffectNoExecute }

// Text is the taint as kubectl writes it, or the label as KEY=VALUE.
func (c Change) Text() string {
	if c.Attempted {
		return c.PreviousText()
	}
	return MarkText(taint.IDOf(c.Taint), c.Taint.Value)
}

// PreviousText is Text for what is replaced, or "" if nothing is.
func (c Change) PreviousText() string {
	if !c.Replaces {
		return ""
	}
	return MarkText(taint.IDOf(c.Taint), c.Previous)
}

// String describes the change, as in "add taint a=b:NoSchedule".
func (c Change) String() string {
	if c.IsLabel() {
		return fmt.Sprintf("%s label %s", c.Action, c.Text())
	}
	return fmt.Sprintf("%s taint %s", c.Action, c.Text())
}

// Taints returns the taint of each change that is not of a label.
func Taints(changes []Change) (all []corev1.Taint) {
	for _, c := range changes {
		if !c.IsLabel() {
			all = append(all, c.Taint)
		}
	}
	return all
}

// changeJSON is a Change in audit records and in the commands' output.
type changeJSON struct {
	Taint  string `json:"taint,omitempty"`
	Label  string `json:"label,omitempty"`
	Action Action `json:"action"`
	Rule   string `json:"rule"`
	// From is what a planned update replaces, and To what an attempted one would put in the taint's place.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (c Change) MarshalJSON() ([]byte, error) {
	text := changeJSON{Taint: c.Text(), Action: c.Action, Rule: c.By.Name, From: c.PreviousText()}
	if c.IsLabel() {
		text.Taint, text.Label = "", c.Text()
	}
	if c.Attempted {
		text.From, text.To = "", taint.Text(c.Taint)
	}
	return json.Marshal(text, jsontext.AllowInvalidUTF8(true))
}

// UnmarshalJSON implements json.Unmarshaler. The text names a rule, and not its kind.
func (c *Change) UnmarshalJSON(data []byte) error {
	var text changeJSON
	if err := json.Unmarshal(data, &text, jsontext.AllowInvalidUTF8(true)); err != nil {
		return err
	}
	*c = Change{
		Action: text.Action, By: policy.Clause{Name: text.Rule},
		Attempted: text.To != "", Replaces: text.From+text.To != "",
	}
	read := taint.Split
	if text.Label != "" {
		read = splitLabel
	}
	c.Taint, c.Previous = read(text.Taint+text.Label), read(text.From).Value
	if c.Attempted {
		c.Taint, c.Previous = read(text.To), c.Taint.Value
	}
	return nil
}

func splitLabel(text string) (label corev1.Taint) {
	label.Key, label.Value, _ = strings.Cut(text, "=")
	return label
}

// MarkText writes a mark with a value, as people write it.
func MarkText(m mark, text string) string {
	if policy.IsLabel(m) {
		return m.Key + "=" + text
	}
	return taint.Text(m.With(text))
}

// String names the mark with its value before the edit, or after the edit if the mark is new.
func (e edit) String() string { return MarkText(e.mark, cmp.Or(e.from, e.to).Text) }

// planned describes an edit of the planner's.
func (e edit) planned(by policy.Clause) Change {
	switch {
	case !e.to.Present:
		return Change{Action: Remove, Taint: e.mark.With(e.from.Text), By: by}
	case !e.from.Present:
		return Change{Action: Add, Taint: e.mark.With(e.to.Text), By: by}
	default:
		return Change{Action: Update, Taint: e.mark.With(e.to.Text), Previous: e.from.Text, Replaces: true, By: by}
	}
}

// ChangeOf describes a rule's change of a mark from one value to another.
func ChangeOf(m mark, from, to Value, by policy.Clause) Change { return edit{m, from, to}.planned(by) }

// Net returns the changes that take a node from one version to a later version, given every change on the way.
func Net(from, to *corev1.Node, steps []Change) (all []Change) {
	for i, c := range steps {
		m := taint.IDOf(c.Taint)
		isLast := !slices.ContainsFunc(steps[i+1:], func(later Change) bool { return taint.IDOf(later.Taint) == m })
		if e := (edit{m, marksOf(from).Get(m), marksOf(to).Get(m)}); isLast && e.from != e.to {
			all = append(all, e.planned(c.By))
			all[len(all)-1].Reason = c.Reason
		}
	}
	return all
}

// Applied returns a node with the taints and labels that it has after some changes.
func Applied(node *corev1.Node, changes []Change) *corev1.Node {
	s := marksOf(node)
	for _, c := range changes {
		v := Valued(c.Taint.Value)
		if c.Action == Remove {
			v = Value{}
		}
		s = s.With(taint.IDOf(c.Taint), v)
	}
	return nodeWith(node, s, node.Annotations)
}

// attempted describes an edit of the actor's.
func (e edit) attempted(by policy.Clause) Change {
	c := e.planned(by)
	c.Attempted = c.Replaces
	return c
}

// Package drain makes a rule's NoExecute keep to disruption budgets. It closes a node with the same key and
// NoSchedule while the NoExecute waits. The scheduler decides whether it must wait, and evicts the pods.
package drain

import (
	"cmp"
	"time"

	"github.com/taintkeeper/taintkeeper/policy"
)

// Behavior implements [policy.Behavior] and [planner.Stepper].
type Behavior struct{}

const defaultTimeout = 30 * time.Minute

const parts = `{
	"timeout": {"$ref": "#/$defs/duration", "default": "30m"},
	"onTimeout": {
		"description": "Report the node and go on trying, or give NoExecute anyway.",
		"enum": ["Hold", "Evict"], "default": "Hold"
	}}`

var partNames = policy.FieldNames(parts)

// Name implements [policy.Behavior].
func (Behavior) Name() string { return "drain" }

// Schema implements [policy.Behavior].
func (Behavior) Schema() string {
	return `{
	"drain": {
		"description": "By default NoExecute keeps to disruption budgets. ` +
		`A mapping drains every node first. false gives the taint at once.",
		"anyOf": [{"type": "object"}, {"const": false}], "additionalProperties": false, "properties": ` + parts + `}}`
}

// Read implements [policy.Behavior].
func (Behavior) Read(d *policy.Draft) {
	switch v := d.Fields["drain"]; {
	case !v.Exists():
		d.Drain = &policy.Drain{Timeout: defaultTimeout}
		if !d.KeepsTaints() || !d.MayWant(func(w policy.Want) bool { return !w.Once && d.Drains(w.Mark) }) {
			d.Drain = nil
		}
	case v.IsMap():
		f := v.Fields(partNames...)
		d.Timed, d.Drain = true, &policy.Drain{
			Timeout: cmp.Or(policy.ReadPositiveDuration(f["timeout"], "timeout must be longer than 0"),
				defaultTimeout),
			EvictOnTimeout: f["onTimeout"].OneOf("Hold", "Evict") == "Evict", Explicit: true, EveryNode: true,
		}
		if d.Drain.EvictOnTimeout {
			d.Grant.Forbid(f["onTimeout"], "onTimeout: Evict")
		}
	default:
		if !v.IsScalar() || v.IsNull() || v.Bool() {
			v.Errorf("drain is a mapping or false; write \"drain: {}\" to drain every node, or leave it out")
		}
		d.Grant.Forbid(v, "drain: false")
	}
	if !d.KeepsTaints() || !d.Evicts() {
		d.Useless("drain", "it gives running nodes no NoExecute taint")
	}
	if d.Drain != nil {
		d.Needs.Drain = true
		d.Rights = append(d.Rights, policy.Right{Use: `NoExecute without "drain: false"`, Value: policy.RightToDrain})
	}
}

// Package limit is maxNodes and maxEvictingNodes, past which a rule is held.
// They take no step on a node: the scheduler counts the nodes, and goes by the rule's terms.
package limit

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/policy"
)

// Behavior implements [policy.Behavior].
type Behavior struct{}

// Name implements [policy.Behavior].
func (Behavior) Name() string { return "limit" }

// Schema implements [policy.Behavior].
func (Behavior) Schema() string {
	return `{
	"maxNodes": {
		"description": "Hold the rule when more nodes than this have or are due its taints.", "$ref": "#/$defs/limit"
	},
	"maxEvictingNodes": {
		"description": "Hold NoExecute when more running nodes than this are due it.",
		"$ref": "#/$defs/limit", "default": "10%"
	}}`
}

// Read implements [policy.Behavior]. A rule that has places gets neither limit by default.
func (Behavior) Read(d *policy.Draft) {
	d.MaxNodes = policy.ReadLimit(d.Fields, "maxNodes", 0)
	d.MaxEvicting = policy.ReadLimit(d.Fields, "maxEvictingNodes", 0)
	if !d.KeepsTaints() && !d.GivesAgain {
		d.Useless("maxNodes", policy.OnlyNewNodes)
	}
	if d.MaxEvicting != nil && !d.Evicts() {
		d.Warnings = append(d.Warnings, fmt.Sprintf(
			"maxEvictingNodes has no effect on %s, which gives running nodes no NoExecute; maxNodes limits any taint",
			d.Clause))
	}
	if d.Places != nil {
		return
	}
	d.MaxEvicting = cmp.Or(d.MaxEvicting, new(intstr.FromString("10%")))
	// One fault of a reporter can give every node the same condition at once.
	readsConditions := d.When != nil && d.When.Reads.Has("status.conditions")
	if d.MaxNodes == nil && readsConditions && d.KeepsTaints() {
		d.MaxNodes, d.MinNodes = new(intstr.FromString("50%")), 2
	}
}

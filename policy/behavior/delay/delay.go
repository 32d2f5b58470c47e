// Package delay is for and clearAfter: a rule starts, or ends, only once its condition has been so for a while.
package delay

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Behavior implements [policy.Behavior], [planner.Overruler] and [planner.Weakener].
type Behavior struct{}

// settings has 0 for a field that is not set.
type settings struct{ startAfter, clearAfter time.Duration }

// Name implements [policy.Behavior].
func (Behavior) Name() string { return "delay" }

// Schema implements [policy.Behavior].
func (Behavior) Schema() string {
	return `{
	"for": {"description": "How long the when or source must hold before the rule starts.", "$ref": "#/$defs/duration"},
	"clearAfter": {"description": "How long it must not hold before the rule ends.", "$ref": "#/$defs/duration"}}`
}

// Read implements [policy.Behavior].
func (Behavior) Read(d *policy.Draft) {
	s := settings{
		policy.ReadPositiveDuration(d.Fields["for"], "for must be longer than 0; leave it out to start at once"),
		policy.ReadPositiveDuration(d.Fields["clearAfter"],
			"clearAfter must be longer than 0; leave it out to end at once"),
	}
	if s == (settings{}) {
		return
	}
	d.Keep(&s)
	d.Varies, d.Timed, d.Late = true, true, d.Late || s.startAfter > 0
	isLabel := func(w policy.Want) bool { return policy.IsLabel(w.Mark) }
	keepsLabels := d.Supplies(policy.Mark{}) || slices.ContainsFunc(d.Wants, isLabel)
	for _, field := range []string{"for", "clearAfter"} {
		if !d.Selection.Conditional() {
			d.Useless(field, "it has no when and no source")
		}
		if !d.KeepsTaints() && !keepsLabels && d.Absent == nil {
			d.Useless(field, policy.OnlyNewNodes)
		}
	}
}

// Weakens implements [planner.Weakener].
func (Behavior) Weakens(rule *policy.Rule, _, after planner.Demand, taint string) string {
	was := ptr.Deref(policy.SettingsOf[settings](rule), settings{})
	lastsAsLong := func(s planner.Stake) bool {
		is := ptr.Deref(policy.SettingsOf[settings](s.Rule), settings{})
		return !s.Rule.Conditional() || is.startAfter <= was.startAfter && is.clearAfter >= was.clearAfter
	}
	if after.Last(lastsAsLong) == nil {
		return "gives " + taint + " later or ends it sooner, by its for or its clearAfter"
	}
	return ""
}

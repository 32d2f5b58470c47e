// Package absent keeps taints that others set off a rule's nodes, and gives them back when the rule ends.
package absent

import (
	"fmt"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Behavior implements [policy.Behavior] and [planner.Stepper].
type Behavior struct{}

// Name implements [policy.Behavior].
func (Behavior) Name() string { return "absent" }

// Schema implements [policy.Behavior].
func (Behavior) Schema() string {
	return `{
	"absent": {
		"description": "Taints that others set, to keep off: KEY or KEY:EFFECT, where * matches any text.",
		"$ref": "#/$defs/texts"
	}}`
}

// Read implements [policy.Behavior].
func (Behavior) Read(d *policy.Draft) {
	v := d.Fields["absent"]
	if !v.Exists() {
		return
	}
	d.Absent = []taint.Pattern{}
	sound := v.Sound(func() {
		policy.EachPattern(v, func(item yamldoc.Value, p taint.Pattern) {
			if taint.Reserved(p.Key) {
				item.Errorf("taint %s belongs to %s, so a policy cannot keep it off",
					plaintext.Quote(p.Key), taint.Owner(p.Key))
			}
			given := func(w policy.Want) bool { return !policy.IsLabel(w.Mark) && p.Matches(w.Mark) }
			if i := slices.IndexFunc(d.Wants, given); i >= 0 {
				item.Errorf("absent names %s, which %s itself gives", d.Wants[i].Mark, d.Clause)
			}
			d.Absent = append(d.Absent, p)
		})
	})
	if sound && len(d.Absent) == 0 {
		v.Errorf("absent is empty; list taints as KEY or KEY:EFFECT, or delete the field")
	}
	if d.Existing == policy.Keep && len(d.Wants) == 0 && !d.Source.CarriesMarks() {
		d.Fields["existing"].Errorf(
			"existing: Keep has no effect on absent, which takes off the taints that are there too")
	}
	d.Grant.CheckPatterns(d.Absent, v)
}

// maxRemembered bounds what writes can add to a ledger under a wildcard. Further taints go, and do not come back.
const maxRemembered = 100

// Step implements [planner.Stepper].
func (Behavior) Step(in *planner.Input, out *planner.Output) {
	for m, remembered := range in.KeptOff {
		follow(in, m, remembered, out)
	}
	for _, t := range in.Marks.Taints {
		m := taint.IDOf(t)
		rule, active := in.KeepingOff(m)
		if !active {
			continue
		}
		if keeper, reason := keeperOf(in.Demands[m]); reason != "" {
			out.Overlaps = append(out.Overlaps, planner.Overlap{
				Between: [2]policy.Clause{rule.Clause, keeper},
				Message: fmt.Sprintf("%s stays although %s has it under absent, because %s",
					taint.Text(t), rule.Clause, reason),
			})
			continue
		}
		// A taint of ours may be somebody else's again once this write has ended its rule.
		e := in.Entries[m]
		out.FollowsMarks = out.FollowsMarks || e.Ours()
		isLeftToBackfill := in.Stored.Get(m).Present && !in.May.Retire
		if e.Ours() || isLeftToBackfill || !in.May.Alter(m) {
			continue
		}
		out.Wish(m, planner.Wish{
			Verb: planner.Expire, By: rule.Clause, Reason: planner.KeptOff,
			Warning: fmt.Sprintf("%s was taken out: %s keeps it off this node", taint.Text(t), rule.Clause),
		})
		// The first value is kept. A controller whose value is a time would otherwise change the node with each try.
		if _, known := out.KeptOff[m]; !known && !e.Timer.Ends() && len(out.KeptOff) < maxRemembered {
			out.KeepOff(m, ledger.Absent{
				Value: t.Value, Rule: rule.Clause.Name, Adopted: rule.Existing == policy.Adopt,
			})
		}
	}
}

// keeperOf says what keeps a taint on the node in spite of absent. The reason is empty if nothing does.
func keeperOf(d planner.Demand) (_ policy.Clause, reason string) {
	if len(d.Stakes) > 0 {
		return d.Stakes[0].Rule.Clause, d.Stakes[0].Rule.Clause.String() + " gives it"
	}
	if !d.Protected() {
		return policy.Clause{}, ""
	}
	by, name := d.ProtectedBy()
	return by, name + " protects it"
}

// follow goes on remembering a taint that was taken off, and gives the taint back once its rule has ended.
func follow(in *planner.Input, m policy.Mark, a ledger.Absent, out *planner.Output) {
	rule, active := in.KeepingOff(m)
	isBack := in.Marks.Get(m).Present && !in.Entries[m].Ours()
	switch {
	case active:
		a.Rule, a.Adopted = rule.Clause.Name, rule.Existing == policy.Adopt
	case rule != nil || !in.May.Retire || in.May.Behind || !in.Policy.Knows(a.Rule):
	case a.Adopted, isBack:
		return
	case !in.Bans(m):
		by := policy.Clause{Kind: policy.KindRule, Name: a.Rule}
		out.Wish(m, planner.Wish{
			Verb: planner.GiveBack, By: by, Stake: planner.Stake{Want: policy.Want{Value: a.Value}},
		})
	}
	out.KeepOff(m, a)
}

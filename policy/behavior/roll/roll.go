// Package roll is maxUnavailable and minReady. A node gets a rule's taints only once backfill has given it a place.
// This file says which nodes need a place, and place.go follows a place in the node's ledger.
package roll

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Behavior implements [policy.Behavior], [planner.Overruler], [planner.Stepper] and [planner.Weakener].
type Behavior struct{}

type settings struct {
	// minReady is how long a node must be available again before its place goes to the next node.
	minReady time.Duration
	// timeout is how long a node may be stuck in its place before that is reported.
	timeout time.Duration
}

// defaults has a minReady that is longer than the 50 s or so for which a node that has lost power still shows Ready.
var defaults = settings{minReady: 90 * time.Second, timeout: 30 * time.Minute}

// Name implements [policy.Behavior].
func (Behavior) Name() string { return "roll" }

// Schema implements [policy.Behavior].
func (Behavior) Schema() string {
	return `{
	"maxUnavailable": {
		"description": "Roll the rule through its nodes, this many at a time.",
		"type": ["integer", "string"], "minimum": 1, "pattern": "^(100%|[1-9][0-9]?%|[1-9][0-9]*)$"
	},
	"minReady": {
		"description": "How long a node must be available again before a roll gives its place to the next.",
		"$ref": "#/$defs/duration", "default": "90s"
	}}`
}

// Read implements [policy.Behavior].
func (Behavior) Read(d *policy.Draft) {
	s := defaults
	if v := d.Fields["minReady"]; v.Exists() {
		s.minReady = policy.ReadDuration(v)
	}
	d.Places = policy.ReadLimit(d.Fields, "maxUnavailable", 1)
	if d.Places == nil {
		d.Useless("minReady", "it has no maxUnavailable")
		return
	}
	if !d.KeepsTaints() {
		d.Useless("maxUnavailable", policy.OnlyNewNodes)
	}
	if d.Drain != nil {
		d.Drain.EveryNode, s.timeout = true, d.Drain.Timeout
	}
	if d.Evicts() { // Even with no drain, the node's pods are looked at before it is called drained.
		d.Rights = append(d.Rights, policy.Right{Use: "NoExecute with maxUnavailable", Value: policy.RightToDrain})
	}
	d.Keep(&s)
	d.Timed = true
	d.Reads.Add(when.ReadsOf("status.conditions", "spec.unschedulable"))
}

// Weakens implements [planner.Weakener].
func (Behavior) Weakens(_ *policy.Rule, before, after planner.Demand, taint string) string {
	atBirth := func(s planner.Stake) bool { return !s.Rule.Queues(s.Want) }
	if before.Last(atBirth) != nil && after.Last(atBirth) == nil {
		return "gives " + taint + " to new nodes only once they have a place in a roll"
	}
	return ""
}

// Overrule implements [planner.Overruler]. A queued node keeps what it has from the rule, and gets nothing more.
func (Behavior) Overrule(in *planner.Input, rule *policy.Rule, v policy.Verdict, out *planner.Output) policy.Verdict {
	if rule.Places == nil || rule.Warn || !v.Applies() || v.Lingering || !rule.SelectsLabels(in.Subject.Labels) {
		return v
	}
	due := shareOf(in, rule, v).due
	if len(due) == 0 || mayGoOn(in, rule) {
		return v
	}
	if !in.Policy.Paused {
		evicts := slices.ContainsFunc(due, planner.Change.IsNoExecute)
		for _, c := range due {
			out.Needs = append(out.Needs, planner.Need{Kind: planner.Place, Change: c, Evicts: evicts})
		}
	}
	v.Lingering = true
	return v
}

// mayGoOn reports whether the node has a place, gets one now, or was being drained before the rule became a roll.
func mayGoOn(in *planner.Input, rule *policy.Rule) bool {
	canRecord := in.May.Record && !in.May.Behind
	getsPlace := in.Permits(planner.Place, rule, "") && canRecord && !in.Policy.Paused
	return getsPlace || in.Unpaced() || isPlace(placeOf(in, rule).Phase) || in.Was(rule, planner.Draining)
}

// share is what a node has of the taints that a rule keeps on.
type share struct {
	// due holds the taints that the node lacks, and is not released from. evicting holds its NoExecute taints.
	due, evicting []planner.Change
	// on counts the taints that the node has, and released counts the taints that it is released from.
	on, released int
}

func shareOf(in *planner.Input, rule *policy.Rule, v policy.Verdict) (s share) {
	for _, w := range rule.KeptOn(v) {
		stake, found, e := planner.Stake{Want: w, Rule: rule}, in.Marks.Get(w.Mark), in.Entries[w.Mark]
		isReleased := func(m policy.Mark) bool { return planner.Demand{}.With(stake).Released(in.Entries[m], in.Now) }
		// A value that is somebody else's to choose is as good as the rule's own.
		settled := stake.Sets(found) || stake.LeavesAlone(e) || isReleased(w.Mark) || isOverruled(in, rule, w.Mark)
		switch {
		case found.Present && settled:
			s.on++
			if w.Mark.Effect == corev1.TaintEffectNoExecute {
				s.evicting = append(s.evicting, planner.ChangeOf(w.Mark, planner.Value{}, found, rule.Clause))
			}
		case isReleased(w.Mark), rule.Drains(w.Mark) && isReleased(policy.DrainTaintOf(w.Mark)):
			s.released++
		default:
			change := planner.ChangeOf(w.Mark, found, planner.Valued(w.Value), rule.Clause)
			change.Drains = rule.Drains(w.Mark)
			s.due = append(s.due, change)
		}
	}
	return s
}

// isOverruled reports whether a taint has the value that a later rule gives it.
// A later rule that is queued can hold the taint's entry while the value is still an old one.
func isOverruled(in *planner.Input, rule *policy.Rule, m policy.Mark) bool {
	e, found := in.Entries[m], in.Marks.Get(m)
	other := in.Policy.Rules.Named(e.Rule)
	if !e.Ours() || other == nil || other.Order <= rule.Order {
		return false
	}
	return slices.ContainsFunc(other.WantsOn(other.TestSource(in.Subject)), func(w policy.Want) bool {
		return w.Mark == m && planner.Valued(w.Value) == found
	})
}

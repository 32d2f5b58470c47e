package planner

import (
	"cmp"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// This file, output.go and record.go are all that the planner and the behaviors know of each other. A behavior is
// asked about each version of the node that planning goes through, and its answer for the last version is stored.

// Overruler is a behavior that may change what a rule's selection says of a node.
type Overruler interface {
	// Overrule is called for each rule whose labels and name match, even if the rule lacks the behavior's field.
	// It is also called for a rule that a relabel has left behind. The Input has no Rules and no Demands yet.
	Overrule(in *Input, rule *policy.Rule, v policy.Verdict, out *Output) policy.Verdict
}

// Stepper is a behavior that acts on a node once all the rules and guards have had their say.
type Stepper interface {
	Step(in *Input, out *Output)
}

// Weakener is a behavior whose edits can shorten the stay of a protected taint.
type Weakener interface {
	// Weakens is called for each taint of a protected rule that is being edited, with what each policy wants of
	// that taint. It returns a phrase that follows the rule's name and says what is lost, or "".
	Weakens(old *policy.Rule, before, after Demand, taint string) string
}

// circumstances is what is known of the write, whichever version of the node is being evaluated.
type circumstances struct {
	// Stored is the marks before the write.
	Stored Marks
	// Released holds the releases that the write makes.
	Released []Change
	May      Permissions

	actor authenticationv1.UserInfo
	// edited holds the actor's edits that needed nobody's permission.
	edited map[mark]edit
	// touch is nil unless the write is a touch.
	touch *Touch
}

// Input is one version of a node, as a behavior sees it. A behavior gets its own records from [Recall].
type Input struct {
	Policy *policy.Policy
	World
	circumstances
	Node *corev1.Node
	// IsNew is whether the node is initializing or unfinished.
	IsNew bool
	Marks Marks
	// Entries and KeptOff are from the ledger.
	Entries map[mark]ledger.Entry
	KeptOff map[mark]ledger.Absent
	*evaluation

	records map[string]ledger.Record
	// behavior is the one that is being asked.
	behavior policy.Behavior
}

// overrule returns a rule's verdict once every behavior has had its say.
func (in *Input) overrule(rule *policy.Rule, v policy.Verdict, out *Output) policy.Verdict {
	for _, b := range slices.Backward(in.Policy.Language) {
		if overruler, ok := b.(Overruler); ok {
			in.behavior = b
			v = overruler.Overrule(in, rule, v, out)
		}
	}
	return v
}

// step asks every behavior, and reports whether any added a stake.
func (in *Input) step(out *Output) (staked bool) {
	for _, b := range slices.Backward(in.Policy.Language) {
		if stepper, ok := b.(Stepper); ok {
			in.behavior = b
			stepper.Step(in, out)
		}
		// The rules' own stakes come later in the list, and so have the last word on a value.
		for _, s := range slices.Backward(out.Stakes) {
			d := in.Demands[s.Mark]
			d.Stakes = slices.Concat([]Stake{s}, d.Stakes)
			in.Demands[s.Mark], staked = d, true
		}
		out.Stakes = nil
	}
	return staked
}

// IsTouch reports whether the write is backfill's.
func (in *Input) IsTouch() bool { return in.touch != nil }

// Unpaced reports whether the node is to be planned as if it had every permit.
func (in *Input) Unpaced() bool { return in.touch != nil && in.touch.unpaced }

// Permits reports whether the write has the rule's permit of a kind for a taint, or for any taint if id is "".
func (in *Input) Permits(kind PermitKind, rule *policy.Rule, id string) bool {
	return in.touch.permit(kind, rule, id) != nil
}

// maxPodsText bounds what a touch can put into a ledger.
const maxPodsText = 2000

// NamedPods returns what the touch says of the node's pods, or the earlier text if it says nothing.
func (in *Input) NamedPods(rule *policy.Rule, earlier string) string {
	if named := in.touch.permit(NamePods, rule, ""); named != nil {
		return plaintext.Clip(named.Pods, maxPodsText)
	}
	return earlier
}

// Edited reports whether the write removed the mark or changed its value, with nobody's permission needed.
func (in *Input) Edited(m mark) bool { return in.edited[m].from.Present }

// MayRemove reports whether every protector of the taint allows the write's actor.
func (in *Input) MayRemove(m mark) bool {
	return len(refusers(in.Policy, in.actor, in.Demands[m].protectors())) == 0
}

// IsEntryOf reports whether a mark's ledger entry is the rule's, under this name or a name that is no longer in use.
func (in *Input) IsEntryOf(rule *policy.Rule, m mark) bool {
	e := in.Entries[m]
	orphaned := e.Rule != "" && in.Policy.Header(ruleNamed(e.Rule)) == nil
	return couldSet(rule, m, e) && (e.Rule == rule.Clause.Name || orphaned)
}

// Bans reports whether a guard restricts adding the taint to the node.
func (ev *evaluation) Bans(m mark) bool {
	return slices.ContainsFunc(restrictingAdditions(ev.guards), func(g *policy.Guard) bool { return g.Covers(m) })
}

// KeepingOff returns the last rule that may apply and keeps the taint off. active is whether the rule does so now.
func (ev *evaluation) KeepingOff(m mark) (rule *policy.Rule, active bool) {
	for _, found := range slices.Backward(ev.Rules) {
		if !found.Clause.KeepsOff(m) {
			continue
		}
		if found.Enforced && found.Applies() && !found.Lingering {
			return found.Clause, true
		}
		rule = cmp.Or(rule, found.Clause)
	}
	return rule, false
}

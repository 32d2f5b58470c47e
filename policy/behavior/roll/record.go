package roll

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// The phases of a node in a roll. The node has a place in all but the last.
const (
	placed planner.Phase = "placed"
	// emptying means that the node has the rule's NoExecute, and that pods may still be leaving.
	emptying planner.Phase = "emptying"
	// drained means that the pods have left.
	drained planner.Phase = "drained"
	// returning means that the rule is done with the node, but that the node is not available.
	returning planner.Phase = "returning"
	// proving means that the node is available again, but has not been for as long as minReady.
	proving planner.Phase = "proving"
	// skipped means that the node was released while it was not available.
	skipped planner.Phase = "skipped"
)

func isPlace(p planner.Phase) bool { return p != "" && p != skipped }

// memory is stored in ledgers.
type memory struct {
	// Taints holds the roll's taints as KEY:EFFECT.
	Taints []string `json:"taints,omitempty"`
	// Pods says what keeps pods from leaving the node or, once it is drained, which pods stay.
	Pods string `json:"staying,omitempty"`
}

// record is a node's place. The node's ledger holds it, so that any process can count the places.
type record = planner.Record[memory]

// placeOf returns the node's record in a rule's roll. An edit may leave no roll with a record's name or
// fingerprint. A roll that has one of the same taint keys then inherits the record.
func placeOf(in *planner.Input, rule *policy.Rule) record {
	r := planner.Recall[memory](in, rule)
	hasKey := func(id string) bool {
		return rule.MayWant(func(w policy.Want) bool { return w.Mark.Key == taint.Split(id).Key })
	}
	for _, stored := range planner.RecallAll[memory](in) {
		if isPlace(r.Phase) {
			break
		}
		sharesKey, sameTeam := slices.ContainsFunc(stored.Memory.Taints, hasKey), in.Policy.TeamOf(stored.Rule) == rule.Team
		if sharesKey && sameTeam && !slices.ContainsFunc(in.Policy.WithPlaces, stored.IsOf) {
			r = r.Inherit(stored)
		}
	}
	return r
}

// Places returns the keys of the places that a node's ledger holds.
func Places(annotations map[string]string) (keys []string) {
	for _, r := range planner.RecordsIn[memory](ledger.Decode(annotations), Behavior{}) {
		if isPlace(r.Phase) {
			keys = append(keys, r.Key)
		}
	}
	return keys
}

// Releasable returns the taints of the rolls that a node holds up. A release may name them although the node lacks them.
func Releasable(l ledger.Ledger) (all []corev1.Taint) {
	for _, r := range planner.RecordsIn[memory](l, Behavior{}) {
		all = append(all, heldUp(r)...)
	}
	return all
}

func heldUp(r record) (all []corev1.Taint) {
	if r.Phase == "" || r.Phase == proving {
		return nil
	}
	for _, id := range r.Memory.Taints {
		all = append(all, taint.Split(id))
	}
	return all
}

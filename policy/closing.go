package policy

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Closing is a closing rule: one for which the gate keeps a new node closed until the node has a ledger.
type Closing struct {
	// Selector and Names are the rule's. The gate cannot test a when or a source.
	Selector labels.Requirements
	Names    []string
	// Certain holds the NoSchedule and NoExecute taints that every selected node gets and keeps.
	Certain []Certain
}

// Certain is a taint that every node of a closing rule gets.
type Certain struct {
	corev1.Taint
	// AnyValue is whether some of them may have it with another value: their own, or a later rule's.
	AnyValue bool
}

// Closes reports whether a taint with this effect keeps pods off a node.
func Closes(effect corev1.TaintEffect) bool {
	return effect == corev1.TaintEffectNoSchedule || effect == corev1.TaintEffectNoExecute
}

func (r *Rule) conditional() bool { return r.When != nil || r.Source != nil }

func (r *Rule) closing() bool {
	if r.Warn || !r.mayWant(func(w Want) bool { return Closes(w.Mark.Effect) }) {
		return false
	}
	return r.Protected || !r.conditional()
}

// Closings returns the closing rules.
func (p *Policy) Closings() (all []Closing) {
	// Rules are taken from the last, because a later rule wins a taint's value.
	laterValues, laterSource := map[Mark]sets.Set[string]{}, false
	for _, r := range slices.Backward(p.Rules.All) {
		if r.Warn || r.Defers() {
			continue
		}
		c := Closing{Selector: r.Selector, Names: r.Names}
		for _, w := range r.Wants {
			if laterValues[w.Mark] == nil {
				laterValues[w.Mark] = sets.New[string]()
			}
			laterValues[w.Mark].Insert(w.Value)
			if Closes(w.Mark.Effect) && !w.Once && !r.conditional() {
				anyValue := r.Existing == Keep || laterSource || laterValues[w.Mark].Len() > 1
				c.Certain = append(c.Certain, Certain{w.Mark.With(w.Value), anyValue})
			}
		}
		laterSource = laterSource || r.Supplies(AnyTaint)
		if r.closing() {
			all = append(all, c)
		}
	}
	for _, s := range p.teamClosings {
		all = append(all, Closing{Selector: s.Selector, Names: s.Names})
	}
	return all
}

// Gates reports whether a closing rule selects a node with this name and these labels.
func (p *Policy) Gates(name string, set labels.Set) bool {
	selects := func(s *Selection) bool { return s.SelectsLabels(set) && s.SelectsName(name) }
	return slices.ContainsFunc(p.Rules.Candidates(name, set), func(r *Rule) bool { return !r.Defers() && r.closing() && selects(&r.Selection) }) ||
		slices.ContainsFunc(p.teamClosings, selects)
}

// maxClosingText bounds one team's share of the gate's CEL.
const maxClosingText = 2000

// closingsOf returns the selections for which a team's rules close the gate. None has a Certain taint, so the gate gives
// way in time. The grant stands in for selections that are too many, or that the gate cannot test.
func closingsOf(grant *Team, rules []*Rule) (all []*Selection) {
	seen, size := sets.New[string](), 0
	for _, r := range rules {
		if !r.closing() {
			continue
		}
		text := fmt.Sprint(labels.NewSelector().Add(r.Selector...), r.Names, r.Within)
		if seen.Has(text) {
			continue
		}
		seen.Insert(text)
		size += len(text) + 20*(1+len(r.Selector))
		if size > maxClosingText || r.Within != nil {
			return []*Selection{&grant.Selection}
		}
		all = append(all, &r.Selection)
	}
	return all
}

package language

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Closing is a closing rule: one for which the gate keeps a new node closed until the node has a ledger.
type Closing struct {
	// Selector and Names are the rule's. The gate cannot test a when or a source.
	Selector labels.Requirements
	Names    []string
	// Certain holds the NoSchedule and NoExecute taints that every selected node gets and keeps.
	Certain []corev1.Taint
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
	for _, r := range p.Rules.All {
		if !r.closing() {
			continue
		}
		c := Closing{Selector: r.Selector, Names: r.Names}
		for _, w := range r.Wants {
			if Closes(w.Mark.Effect) && !w.Once && !r.conditional() {
				c.Certain = append(c.Certain, w.Mark.With(w.Value))
			}
		}
		all = append(all, c)
	}
	return all
}

// Gates reports whether a closing rule selects a node with this name and these labels.
func (p *Policy) Gates(name string, set labels.Set) bool {
	return slices.ContainsFunc(p.Rules.Candidates(name, set), func(r *Rule) bool {
		return r.closing() && r.SelectsLabels(set) && r.SelectsName(name)
	})
}

package policy

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Closes reports whether a taint with this effect keeps pods off a node.
func Closes(effect corev1.TaintEffect) bool {
	return effect == corev1.TaintEffectNoSchedule || effect == corev1.TaintEffectNoExecute
}

// Conditional reports whether the selection takes more than a node's labels and name.
func (s *Selection) Conditional() bool { return s.When != nil || s.Source != nil }

// ActsAtBirth reports whether the rule can change a node as that registers.
func (r *Rule) ActsAtBirth() bool { return !r.Warn && r.For == 0 }

// Queues reports whether even a new node has to wait for a place before it gets the mark.
func (r *Rule) Queues(w Want) bool { return r.HasPlaces() && !w.Once }

// Closing reports whether the gate keeps the rule's new nodes closed until they have their taints.
func (r *Rule) Closing() bool {
	if !r.ActsAtBirth() || !r.MayWant(func(w Want) bool { return Closes(w.Mark.Effect) && !r.Queues(w) }) {
		return false
	}
	return r.Protected || !r.Conditional()
}

// Closes reports whether a closing rule selects a node with this name and these labels.
func (p *Policy) Closes(name string, set labels.Set) bool {
	return slices.ContainsFunc(p.Rules.Candidates(name, set), func(r *Rule) bool {
		return r.Closing() && r.SelectsLabels(set) && r.SelectsName(name)
	})
}

package pods

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// RulesOut reports whether the pod could not go on the node whichever labels that is yet to get.
// If it could, lacking names the labels that it would need.
func RulesOut(spec *corev1.PodSpec, node *corev1.Node) (ruledOut bool, lacking []string) {
	if cmp.Or(spec.NodeName, node.Name) != node.Name || len(Untolerated(spec.Tolerations, node.Spec.Taints)) > 0 {
		return true, nil
	}
	for key, value := range spec.NodeSelector {
		if found, has := node.Labels[key]; !has {
			lacking = append(lacking, key)
		} else if found != value {
			return true, nil
		}
	}
	slices.Sort(lacking)
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil || spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false, lacking
	}
	var possible [][]string
	for _, term := range spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		if more, ok := lackingFor(term, node); ok {
			possible = append(possible, more)
		}
	}
	if len(possible) == 0 {
		return true, nil
	}
	return false, append(lacking, slices.MinFunc(possible, func(a, b []string) int { return len(a) - len(b) })...)
}

// lackingFor returns the labels that a node lacks for a term, or false if it fails the term for another reason.
func lackingFor(term corev1.NodeSelectorTerm, node *corev1.Node) (lacking []string, ok bool) {
	rest := corev1.NodeSelectorTerm{MatchFields: term.MatchFields}
	for _, r := range term.MatchExpressions {
		_, has := node.Labels[r.Key]
		if has || r.Operator == corev1.NodeSelectorOpNotIn || r.Operator == corev1.NodeSelectorOpDoesNotExist {
			rest.MatchExpressions = append(rest.MatchExpressions, r)
		} else {
			lacking = append(lacking, r.Key)
		}
	}
	if len(rest.MatchExpressions)+len(rest.MatchFields) == 0 {
		return lacking, len(lacking) > 0 // An empty term matches no node.
	}
	// An invalid term matches none either.
	matches, _ := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{rest}}).Match(node)
	return lacking, matches
}

package policy

import (
	"maps"
	"slices"
	"strings"

	k8sselection "k8s.io/apimachinery/pkg/selection"
)

// index narrows the rules to those that may select a node, so that planning
// costs the same with a thousand rules as with ten. Each rule is filed under one
// thing that it needs; the full selection is still tested afterwards.
type index struct {
	byLabel map[string]*labelIndex
	byName  map[string][]*rule
	rest    []*rule
}

type labelIndex struct {
	byValue  map[string][]*rule
	anyValue []*rule
}

// need is a label that a selector requires, with one of the values if any are given.
type need struct {
	key    string
	values []string
}

func needsOf(r *rule) []need {
	var needs []need
	for i := range r.selector {
		switch requirement := &r.selector[i]; requirement.Operator() {
		case k8sselection.Equals, k8sselection.DoubleEquals, k8sselection.In:
			needs = append(needs, need{requirement.Key(), requirement.ValuesUnsorted()})
		case k8sselection.Exists, k8sselection.GreaterThan, k8sselection.LessThan:
			needs = append(needs, need{key: requirement.Key()})
		}
	}
	return needs
}

func newIndex(rules []*rule) index {
	// A rule is filed under its rarest need: of env=prod,pool=p17, the pool.
	shared := map[string]int{}
	name := func(n need) string { return n.key + "=" + strings.Join(n.values, ",") }
	for _, r := range rules {
		for _, n := range needsOf(r) {
			shared[name(n)]++
		}
	}
	x := index{byLabel: map[string]*labelIndex{}, byName: map[string][]*rule{}}
	for _, r := range rules {
		switch needs := needsOf(r); {
		case r.names != nil && !slices.ContainsFunc(r.names, isGlob):
			for _, node := range r.names {
				x.byName[node] = append(x.byName[node], r)
			}
		case len(needs) > 0:
			x.file(r, slices.MinFunc(needs, func(a, b need) int { return shared[name(a)] - shared[name(b)] }))
		default:
			x.rest = append(x.rest, r)
		}
	}
	return x
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

func (x *index) file(r *rule, n need) {
	label := x.byLabel[n.key]
	if label == nil {
		label = &labelIndex{byValue: map[string][]*rule{}}
		x.byLabel[n.key] = label
	}
	if n.values == nil {
		label.anyValue = append(label.anyValue, r)
	}
	for _, value := range n.values {
		label.byValue[value] = append(label.byValue[value], r)
	}
}

// candidates returns, in policy order, every rule that could select the node.
func (x *index) candidates(name string, labels map[string]string) []*rule {
	found := slices.Concat(x.rest, x.byName[name])
	// Policies tend to select by a few keys, and nodes to have a few dozen.
	keys := maps.Keys(x.byLabel)
	if len(labels) < len(x.byLabel) {
		keys = maps.Keys(labels)
	}
	for key := range keys {
		if value, present := labels[key]; present && x.byLabel[key] != nil {
			found = append(append(found, x.byLabel[key].byValue[value]...), x.byLabel[key].anyValue...)
		}
	}
	slices.SortFunc(found, func(a, b *rule) int { return a.order - b.order })
	return slices.Compact(found)
}

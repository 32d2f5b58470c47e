package policy

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	k8sselection "k8s.io/apimachinery/pkg/selection"
)

// selecting is a *Rule or a *Guard.
type selecting interface{ header() *Header }

// Index narrows rules or guards to those that may select a node, so that planning
// costs the same with a thousand as with ten. Each is filed under one thing that
// it needs; the full selection must still be tested afterwards.
type Index[T selecting] struct {
	// All is in policy order.
	All []T

	named   map[string]T
	byLabel map[string]*labelIndex[T]
	byNode  map[string][]T
	rest    []T
}

type labelIndex[T selecting] struct {
	byValue  map[string][]T
	anyValue []T
}

// need is a label that a selector requires, with one of the values if any are given.
type need struct {
	key    string
	values []string
}

func needsOf(selector labels.Requirements) []need {
	var needs []need
	for i := range selector {
		switch requirement := &selector[i]; requirement.Operator() {
		case k8sselection.Equals, k8sselection.DoubleEquals, k8sselection.In:
			needs = append(needs, need{requirement.Key(), requirement.ValuesUnsorted()})
		case k8sselection.Exists, k8sselection.GreaterThan, k8sselection.LessThan:
			needs = append(needs, need{key: requirement.Key()})
		}
	}
	return needs
}

func newIndex[T selecting](rules []T) Index[T] {
	// A rule is filed under its rarest need: of env=prod,pool=p17, the pool.
	shared := map[string]int{}
	name := func(n need) string { return n.key + "=" + strings.Join(n.values, ",") }
	for _, r := range rules {
		for _, n := range needsOf(r.header().Selector) {
			shared[name(n)]++
		}
	}
	x := Index[T]{All: rules, named: map[string]T{}, byLabel: map[string]*labelIndex[T]{}, byNode: map[string][]T{}}
	for _, r := range rules {
		h := r.header()
		x.named[h.Clause.Name] = r
		switch needs := needsOf(h.Selector); {
		case h.Names != nil && !slices.ContainsFunc(h.Names, isGlob):
			for _, node := range h.Names {
				x.byNode[node] = append(x.byNode[node], r)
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

func (x *Index[T]) file(r T, n need) {
	label := x.byLabel[n.key]
	if label == nil {
		label = &labelIndex[T]{byValue: map[string][]T{}}
		x.byLabel[n.key] = label
	}
	if n.values == nil {
		label.anyValue = append(label.anyValue, r)
	}
	for _, value := range n.values {
		label.byValue[value] = append(label.byValue[value], r)
	}
}

// Named returns the one of that name, or nil.
func (x *Index[T]) Named(name string) T { return x.named[name] }

// mostOnOneNode bounds the total weight of those that could select one node.
func (x *Index[T]) mostOnOneNode(weight func(*Header) int) int {
	sum := func(list []T) (total int) {
		for _, item := range list {
			total += weight(item.header())
		}
		return total
	}
	heaviest := func(lists map[string][]T) (most int) {
		for _, list := range lists {
			most = max(most, sum(list))
		}
		return most
	}
	total := sum(x.rest) + heaviest(x.byNode)
	for _, label := range x.byLabel {
		total += sum(label.anyValue) + heaviest(label.byValue)
	}
	return total
}

// Candidates returns, in policy order, every one that could select the node.
func (x *Index[T]) Candidates(name string, labels map[string]string) []T {
	found := slices.Concat(x.rest, x.byNode[name])
	for key, value := range labels {
		if filed := x.byLabel[key]; filed != nil {
			found = append(append(found, filed.byValue[value]...), filed.anyValue...)
		}
	}
	slices.SortFunc(found, func(a, b T) int { return a.header().Order - b.header().Order })
	return slices.CompactFunc(found, func(a, b T) bool { return a.header().Order == b.header().Order })
}

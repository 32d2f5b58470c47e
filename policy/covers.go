package policy

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	k8sselection "k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
)

// This file compares selections by their text alone, for nodes that do not exist yet.
// Where the text does not prove that one selection covers another, it is taken not to.

// maxCases bounds how far a selector is split.
const maxCases = 256

// Cases splits a selection by its names and by the values that its selector lists. Each
// case can then be covered by another rule, as when one rule for two pools becomes two rules.
func (s Selection) Cases() []Selection {
	cases := []Selection{s}
	for i, r := range s.Selector {
		values := r.Values().List()
		if r.Operator() != k8sselection.In || len(cases)*len(values) > maxCases {
			continue
		}
		var finer []Selection
		for _, c := range cases {
			for _, value := range values {
				// Both come from a valid one.
				equal, _ := labels.NewRequirement(r.Key(), k8sselection.Equals, []string{value})
				c.Selector = slices.Clone(c.Selector)
				c.Selector[i] = *equal
				finer = append(finer, c)
			}
		}
		cases = finer
	}
	if len(s.Names) < 2 || len(cases)*len(s.Names) > maxCases*maxCases {
		return cases
	}
	var byName []Selection
	for _, c := range cases {
		for _, name := range s.Names {
			c.Names = []string{name}
			byName = append(byName, c)
		}
	}
	return byName
}

// Example returns the name and the labels of a node that the selection is likely to select.
func (s Selection) Example() (name string, set labels.Set) {
	set = labels.Set{}
	if len(s.Names) > 0 {
		name = s.Names[0]
	}
	for _, n := range needsOf(s.Selector) {
		if _, known := set[n.key]; !known || n.values != nil {
			set[n.key] = append(n.values, "")[0]
		}
	}
	return name, set
}

// Covering returns, in policy order, the enforced rules or guards that select every node that s does.
func (x *Index[T]) Covering(s Selection) []T {
	return slices.DeleteFunc(x.Candidates(s.Example()), func(c T) bool {
		return c.header().Warn || !c.header().covers(s)
	})
}

func (s *Selection) covers(other Selection) bool {
	if s.When != nil && !s.When.Same(other.When) {
		return false
	}
	if s.Source != nil && !ptr.Equal(s.Source, other.Source) {
		return false
	}
	coversNames := func(wide []string) bool { return namesCover(wide, other.Names) || namesCover(wide, other.Within) }
	return implies(other.Selector, s.Selector) && coversNames(s.Names) && coversNames(s.Within)
}

// namesCover takes nil for every name.
func namesCover(wide, narrow []string) bool {
	if wide == nil || slices.Contains(wide, "*") {
		return true
	}
	return narrow != nil && patternsCover(wide, narrow)
}

func patternsCover(wide, narrow []string) bool {
	return !slices.ContainsFunc(narrow, func(one string) bool {
		return !slices.ContainsFunc(wide, func(pattern string) bool { return patternCovers(pattern, one) })
	})
}

func patternCovers(wide, narrow string) bool {
	// A star can stand for any part of the other pattern, but no other part can stand for a wildcard.
	if isGlob(narrow) && strings.ContainsAny(wide, "?[") {
		return wide == narrow
	}
	matches, _ := path.Match(wide, bracketed.ReplaceAllString(narrow, "?")) // Parse has checked the pattern.
	return matches
}

var bracketed = regexp.MustCompile(`\[[^\]]*\]`)

// implies reports whether all labels that meet the given requirements also meet the wanted ones.
func implies(given, wanted labels.Requirements) bool {
	return !slices.ContainsFunc(wanted, func(w labels.Requirement) bool {
		return !slices.ContainsFunc(given, func(g labels.Requirement) bool {
			return g.Key() == w.Key() && impliesOne(g, w)
		})
	})
}

func impliesOne(given, wanted labels.Requirement) bool {
	switch given.Operator() {
	case k8sselection.Equals, k8sselection.DoubleEquals, k8sselection.In:
		return !slices.ContainsFunc(given.ValuesUnsorted(), func(value string) bool {
			return !wanted.Matches(labels.Set{given.Key(): value})
		})
	case k8sselection.DoesNotExist:
		return wanted.Matches(labels.Set{})
	case k8sselection.NotEquals, k8sselection.NotIn:
		excludes := wanted.Operator() == k8sselection.NotEquals || wanted.Operator() == k8sselection.NotIn
		return excludes && given.Values().IsSuperset(wanted.Values())
	default:
		return wanted.Operator() == k8sselection.Exists || given.Equal(wanted)
	}
}

// Within reports whether every pod that may tolerate under t may under the other too.
func (t Tolerators) Within(other Tolerators) bool {
	narrower := other.Selector != nil && implies(t.Selector, other.Selector)
	if t.Selector != nil && !narrower {
		return false
	}
	return patternsCover(other.Accounts(), t.Accounts())
}

// Keeps reports whether this policy has a clause just as an old one had it.
func (p *Policy) Keeps(old *Policy, c Clause) bool {
	was, is := old.Header(c), p.Header(c)
	return was != nil && is != nil && was.digest == is.digest
}

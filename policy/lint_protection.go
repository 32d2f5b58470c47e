package policy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	k8sselection "k8s.io/apimachinery/pkg/selection"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// protector is a rule or a guard that restricts the removal of a taint.
type protector struct {
	*Header
	allow Actors
}

// maxPairs bounds the search for lockouts, which the ConfigMap's webhook waits for.
// Rules that select different values of one label are not paired.
const maxPairs = 100_000

// lockouts warns where a taint can have two protectors on one node, and their allow lists have nobody in common.
// Both must allow a removal, so a second rule that was meant to let more users in locks all of them out.
func (p *Policy) lockouts(who string) (all []yamldoc.Error) {
	pairs := 0
	byMark := map[Mark][]protector{}
	for _, r := range p.Rules.All {
		for _, w := range r.Wants {
			if r.Protected && !r.Warn && !IsLabel(w.Mark) {
				byMark[w.Mark] = append(byMark[w.Mark], protector{&r.Header, r.Allow})
			}
		}
	}
	for _, m := range slices.SortedFunc(maps.Keys(byMark), taint.Compare) {
		protectors := byMark[m]
		for _, g := range p.Guards.All {
			if g.RestrictsRemove && !g.Warn && g.Covers(m) {
				protectors = append(protectors, protector{&g.Header, g.Allow})
			}
		}
		index := newIndex(protectors)
		for _, later := range protectors[1:] {
			rivals := index.mayMeet(&later.Selection)
			pairs += len(rivals)
			if pairs > maxPairs {
				return all
			}
			for _, earlier := range rivals {
				if earlier.Order < later.Order && locksOut(earlier, later) {
					all = append(all, later.warningf("%s allowed by both %s and %s, which each protect %s",
						who, earlier.Clause, later.Clause, m))
					break
				}
			}
		}
	}
	return all
}

func locksOut(a, b protector) bool {
	shares := func(x, y Actors) bool { return len(x.Beyond(y)) < len(x.List()) }
	allowSomebody := len(a.allow.List())+len(b.allow.List()) > 0
	return allowSomebody && !shares(a.allow, b.allow) && !shares(b.allow, a.allow) && !a.excludes(&b.Selection)
}

// mayMeet returns all but those that are filed under another node name, or another value of a label, than s needs.
func (x *Index[T]) mayMeet(s *Selection) []T {
	lists := [][]T{x.rest}
	add := func(filed map[string][]T, only []string) {
		if only == nil {
			only = slices.Sorted(maps.Keys(filed))
		}
		for _, key := range only {
			lists = append(lists, filed[key])
		}
	}
	if slices.ContainsFunc(s.Names, isGlob) {
		add(x.byNode, nil)
	} else {
		add(x.byNode, s.Names)
	}
	values := map[string][]string{}
	for _, n := range needsOf(s.Selector) {
		values[n.key] = n.values
	}
	for _, key := range slices.Sorted(maps.Keys(x.byLabel)) {
		add(x.byLabel[key].byValue, values[key])
		lists = append(lists, x.byLabel[key].anyValue)
	}
	return slices.Concat(lists...)
}

// excludes reports whether the labels and names of two selections prove that no node is in both.
func (s *Selection) excludes(other *Selection) bool {
	both := slices.Concat(s.Selector, other.Selector)
	if slices.ContainsFunc(needsOf(both), func(n need) bool { return !n.canBeMet(both) }) {
		return true
	}
	return s.Names != nil && other.Names != nil && !slices.ContainsFunc(s.Names, func(name string) bool {
		overlaps := widened(name).Overlaps
		return slices.ContainsFunc(other.Names, func(rival string) bool { return overlaps(widened(rival)) })
	})
}

// canBeMet reports whether a node can have the label, and also meet what the requirements ask of its key.
func (n need) canBeMet(all labels.Requirements) bool {
	values := n.values
	for _, r := range all {
		if r.Key() != n.key {
			continue
		}
		if r.Operator() == k8sselection.DoesNotExist {
			return false
		}
		values = slices.DeleteFunc(values, func(value string) bool { return !r.Matches(labels.Set{n.key: value}) })
	}
	return n.values == nil || len(values) > 0
}

// widened returns a pattern that has only stars, and matches all the names that the given one does.
func widened(name string) taint.Pattern {
	return taint.Pattern{Key: anyCharacter.ReplaceAllString(name, "*")}
}

var anyCharacter = regexp.MustCompile(`\?|` + bracketed.String())

// idlePatterns warns of the patterns of a clause's field that match no taint, or not those that were meant.
func idlePatterns(h *Header, field string, patterns []taint.Pattern) (all []yamldoc.Error) {
	for _, p := range patterns {
		owner := taint.Owner(p.Key)
		switch {
		case slices.Contains([]string{"true", "false", "yes", "no", "on", "off"}, strings.ToLower(p.String())):
			all = append(all, h.warningf("%s of %s takes a list of taints, and reads %s as a key", field, h.Clause, p))
		case p.Wild() && owner != "" && field != "keep":
			all = append(all, h.warningf(
				"%s in %s matches nothing, since * passes over the taints of %s; name each key", p, h.Clause, owner))
		}
	}
	return all
}

// unfilledNames warns of a template's placeholders in allow lists, where any text is a valid name.
func (p *Policy) unfilledNames() (all []yamldoc.Error) {
	check := func(h *Header, allow Actors) {
		for _, entry := range allow.List() {
			if strings.Contains(entry, "${") || strings.Contains(entry, "{{") {
				all = append(all, h.warningf("allow has the %s, which looks like a template; render it first", entry))
			}
		}
	}
	check(&Header{}, p.Allow)
	for _, r := range p.Rules.All {
		check(&r.Header, r.Allow)
	}
	for _, g := range p.Guards.All {
		check(&g.Header, g.Allow)
	}
	return all
}

func (h *Header) warningf(format string, args ...any) yamldoc.Error {
	warning := h.position
	warning.Message = fmt.Sprintf(format, args...)
	return warning
}

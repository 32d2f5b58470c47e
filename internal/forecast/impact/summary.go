package impact

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Summary gives the counts in one line.
func (r *Report) Summary() string {
	var changing, added, removed, labels, held, later int
	for _, n := range r.Nodes {
		changing, later = changing+min(len(n.Changes), 1), later+min(len(n.Later), 1)
		added, removed, held = added+len(n.Add), removed+len(n.Remove), held+len(n.Held)
		labels += len(n.AddLabels) + len(n.RemoveLabels)
	}
	var parts []string
	part := func(n int, noun, verb string) {
		if n > 0 {
			parts = append(parts, plaintext.Count(n, noun)+" "+verb)
		}
	}
	part(added, "taint", "added")
	part(removed, "taint", "removed")
	part(held, "taint", "held")
	part(r.queued(), "node", "queued")
	part(labels, "label", "changed")
	text := fmt.Sprintf("%d of %s will change", changing, plaintext.Count(r.Edited.Counts.Nodes, "node"))
	if later > 0 {
		text += fmt.Sprintf(" now, and %d after a wait", later)
	}
	if len(parts) > 0 {
		text += ": " + strings.Join(parts, ", ")
	}
	weakened := sets.New[string]()
	for _, w := range r.Weakened {
		weakened.Insert(w.Nodes...)
	}
	switch {
	case weakened.Len() > 0:
		return text + "; protection is weakened on " + plaintext.Count(weakened.Len(), "node")
	case len(r.Weakened) > 0:
		return text + "; protection is weakened for nodes that may come"
	case len(r.LedgerOnly) > 0:
		return text + "; only taintkeeper's annotations change on " + plaintext.Count(len(r.LedgerOnly), "node")
	default:
		return text
	}
}

// Apart says what the counts of an edit leave out.
func (r *Report) Apart() (lines []string) {
	if n := len(r.DueAnyway); n > 0 {
		lines = append(lines, fmt.Sprintf("Not counted: %s changes that were due before this edit (%s)",
			plaintext.Have(n, "node"), plaintext.Some(r.DueAnyway, 3)))
	}
	return lines
}

// Evictions says how running nodes will get NoExecute, and which rules are held.
func (r *Report) Evictions() (lines []string) {
	nodes, held := map[string]int{}, sets.New[string]()
	for _, n := range r.Nodes {
		_, evictions := r.course(n.Name)
		if how := howEvicted(evictions); how != "" {
			nodes[how]++
		}
		for _, s := range r.Edited.Of(n.Name).Holds {
			if slices.Contains(n.Held, s.Taint) {
				held.Insert(s.String())
			}
		}
	}
	for _, format := range slices.Sorted(maps.Keys(nodes)) {
		lines = append(lines,
			fmt.Sprintf(format, plaintext.Count(nodes[format], "running node"), r.Edited.Policy.EvictionInterval))
	}
	return append(lines, sets.List(held)...)
}

// howEvicted describes the roughest way in which a node gets NoExecute in its
// turn, as a format for the nodes and the interval.
func howEvicted(evictions []eviction) (how string) {
	for _, e := range evictions {
		switch {
		case e.state != planner.Due || e.Kind != planner.Give:
		case !e.Drains:
			return "%s will get NoExecute, one every %s; pods that do not tolerate it are evicted"
		case e.Rule.Drain.EvictOnTimeout:
			return "%s will be drained, starting one every %s; " +
				"after the timeout NoExecute evicts the rest, past any budget"
		case e.Rule.Drain.Explicit:
			how = "%s will be drained within their disruption budgets, starting one every %s, and then get NoExecute"
		case how == "":
			how = "%s will get NoExecute, one every %s; pods that do not tolerate it are evicted within their budgets"
		}
	}
	return how
}

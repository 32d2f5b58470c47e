package impact

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/replicas"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Summary gives the counts in one line.
func (report *Report) Summary() string {
	var changing, added, removed, labels, held int
	for _, n := range report.Nodes {
		changing += min(len(n.Changes), 1)
		added, removed, held = added+len(n.Add), removed+len(n.Remove), held+len(n.Held)
		labels += len(n.AddLabels) + len(n.RemoveLabels)
	}
	queued := 0
	for _, r := range report.Rolls {
		queued += len(r.Queued)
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
	part(queued, "node", "queued")
	part(labels, "label", "changed")
	text := fmt.Sprintf("%d of %s will change", changing, plaintext.Count(report.Counts.Nodes, "node"))
	if len(parts) > 0 {
		text += ": " + strings.Join(parts, ", ")
	}
	if n := report.weakenedNodes(); n > 0 {
		text += "; protection is weakened on " + plaintext.Count(n, "node")
	} else if len(report.Weakened) > 0 {
		text += "; protection is weakened for nodes that may come"
	} else if n := len(report.LedgerOnly); n > 0 {
		text += "; only taintkeeper's annotations change on " + plaintext.Count(n, "node")
	}
	return text
}

// Evictions says of each rule that has NoExecute due whether it is held, or how it is paced.
func (report *Report) Evictions() []string {
	var lines []string
	for _, r := range report.Counts.Rules {
		if r.Held > 0 {
			lines = append(lines, replicas.HoldSentence(r))
		}
	}
	nodes := map[string]int{}
	for _, n := range report.Nodes {
		if n.Paced {
			nodes[report.howEvicted(n)]++
		}
	}
	for _, format := range slices.Sorted(maps.Keys(nodes)) {
		lines = slices.Insert(lines, 0, fmt.Sprintf(format, plaintext.Count(nodes[format], "running node"), report.Policy.EvictionInterval))
	}
	return lines
}

// howEvicted describes the roughest way in which a node gets NoExecute, as a format for the nodes and the interval.
func (report *Report) howEvicted(n Node) string {
	how := "%s will get NoExecute, one every %s; pods that do not tolerate it are evicted within their budgets"
	for _, c := range n.Changes {
		switch drain := drainOf(report.Policy, c); {
		case evicting([]planner.Change{c}) == nil:
		case drain == nil:
			return "%s will get NoExecute, one every %s; pods that do not tolerate it are evicted"
		case drain.EvictOnTimeout:
			return "%s will be drained, starting one every %s; after the timeout NoExecute evicts the rest, past any budget"
		case drain.Explicit:
			how = "%s will be drained within their disruption budgets, starting one every %s, and then get NoExecute"
		}
	}
	return how
}

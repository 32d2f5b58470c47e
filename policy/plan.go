package policy

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Plan is what a touch would do to a stored node.
type Plan struct {
	// Write is whether the touch would change the node or its ledger.
	Write bool
	// Changes is what the touch would do to taints and labels.
	Changes []Change
	// Evictions are the NoExecute taints that are due, but that the touch leaves
	// out because backfill must pace them.
	Evictions []Change
	// Evicted names the rules whose NoExecute backfill has given to the node.
	Evicted []string

	// Matched names the rules and guards that select the node.
	Matched []string
	// Released names the rules that have a taint released on the node.
	Released []string
	// Recheck is when the next release runs out, or the zero time.
	Recheck time.Time

	// Findings is what Warn rules would do.
	Findings []Change
	// Overlaps describes marks that two rules declare.
	Overlaps []string
	Problems []Problem
}

func (p *Policy) backfill(world World, node *corev1.Node, evictions []Change) *planner {
	return job{policy: p, world: world, write: Write{Old: node, New: node}, touch: p.touchFor(evictions)}.run()
}

// Plan foretells a touch that names the given evictions, which come from an
// earlier Plan of the same node.
func (p *Policy) Plan(world World, node *corev1.Node, evictions ...Change) Plan {
	s := p.backfill(world, node, evictions)
	plan := Plan{Changes: s.changes(), Evictions: s.evictions(), Problems: s.problems(), Findings: s.rehearse()}
	_, strayTouch := node.Annotations[names.Touch]
	plan.Write = len(plan.Changes) > 0 || s.ledgerChanged || strayTouch

	for _, found := range s.after.matches {
		if found.unknown == nil {
			plan.Matched = append(plan.Matched, found.rule.name)
		}
	}
	for _, m := range slices.SortedFunc(maps.Keys(s.after.claims), taint.Compare) {
		on, e := s.after.claims[m], s.ledger.entries[m]
		plan.Overlaps = append(plan.Overlaps, overlaps(on)...)
		if e.Evicted {
			plan.Evicted = appendNew(plan.Evicted, e.Rule)
		}
		if e.Release == nil {
			continue
		}
		end := releaseEnd(e.Release, on)
		if end.IsZero() || end.After(world.Now) {
			plan.Released = appendNew(plan.Released, e.Rule)
		}
		if end.After(world.Now) && (plan.Recheck.IsZero() || end.Before(plan.Recheck)) {
			plan.Recheck = end
		}
	}
	return plan
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func overlaps(on claims) []string {
	applies := func(c claim) bool { return c.rule.kind == kindRule && c.standing == live && !c.once }
	winner := on.last(applies)
	var all []string
	for _, c := range on {
		switch {
		case !applies(c) || c.rule == winner.rule:
		case c.value == winner.value:
			all = append(all, fmt.Sprintf("%s and %s overlap: both set %s", c.rule, winner.rule, markText(c.mark, c.value)))
		default:
			all = append(all, fmt.Sprintf("%s and %s overlap: the later wins, with %s over %s",
				c.rule, winner.rule, markText(c.mark, winner.value), markText(c.mark, c.value)))
		}
	}
	return all
}

package schedule

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// This file is the scheduler's part of a roll: how many nodes may have a place, and how far the roll has come.

var (
	placed = limiter{
		covers:  func(q queue) bool { return q.kind == planner.Place },
		counted: planner.Placed, adds: 1, most: (*Tally).places,
	}
	// A place takes no more capacity away if its node is unavailable anyway.
	unavailable = limiter{
		covers:  func(q queue) bool { return q.kind == planner.Place && !q.unavailable },
		counted: planner.Unavailable, adds: 1, most: (*Tally).places,
	}
)

const noPlace = "has no place for the node in its roll yet"

// PlaceCounts is the part of a rule's counts that only a roll has.
type PlaceCounts struct {
	Places int `json:"maxUnavailable,omitempty"`
	Past
}

// places rounds a percentage down, but to no less than 1.
func (t *Tally) places(rule *policy.Rule) int {
	return max(scaled(rule.Places, t.count(rule.Clause, planner.Matched), false), 1)
}

// Past counts the nodes that the leader has seen leave a roll. No node shows that any longer.
type Past struct {
	// Done nodes gave up their place because the rule stopped applying. Deleted ones still had it.
	Done    int `json:"done,omitempty"`
	Deleted int `json:"deleted,omitempty"`
}

// restartPast keeps the past of each roll whose selection and taints an edit has not changed.
func (s *Scheduler) restartPast(p *policy.Policy) {
	past := map[string]Past{}
	for _, rule := range p.WithPlaces {
		known, ok := s.past[rule.Fingerprint]
		if !ok {
			known = s.Earlier[rule.Clause.Name]
		}
		past[rule.Fingerprint] = known
	}
	s.past, s.Earlier = past, nil
}

// followPlaces notes the places that a node has by its counts, and adds those that it has lost to the past.
// A Node that is gone has no UID, and one that has been made anew has another.
func (s *Scheduler) followPlaces(n *node, uid types.UID, counts []planner.Count) {
	had, deleted := n.places, n.uid != uid
	n.places, n.uid = nil, uid
	for _, rule := range s.policy.WithPlaces {
		is := func(as planner.State) bool { return slices.Contains(counts, planner.Count{Rule: rule.Clause, As: as}) }
		past := s.past[rule.Fingerprint]
		switch {
		case is(planner.Placed):
			n.places = append(n.places, rule.Fingerprint)
		case rule.Warn || !slices.Contains(had, rule.Fingerprint):
		case deleted:
			past.Deleted++
		case !is(planner.Matched) && !is(planner.Skipped):
			past.Done++
		}
		s.past[rule.Fingerprint] = past
	}
}

// Add adds what the leader has seen of the rule's roll to what the nodes show.
func (r *RuleCounts) Add(past Past) {
	if more := past.Deleted - r.Deleted; more != 0 {
		r.Counts[planner.Skipped] += more
	}
	r.Past = past
}

// Progress says how far the rule has come through its nodes, or is empty if it does not take them by turns.
func (r RuleCounts) Progress() string {
	if r.Places == 0 {
		return ""
	}
	n := r.Counts
	text := fmt.Sprintf("rule %q rolls %d at a time: %d done, %d in progress (%d drained), %d queued",
		r.Name, r.Places, r.Done, n[planner.Placed], n[planner.Drained], n[planner.Queued])
	if n[planner.Skipped] > 0 {
		text += fmt.Sprintf(", %d skipped", n[planner.Skipped])
	}
	if others := n[planner.Unavailable] - n[planner.Placed]; others > 0 {
		text += "; it also counts " + plaintext.Count(others, "unavailable node")
	}
	return text
}

// Queued returns how many places a roll has and, in the order of their
// turns, the nodes that wait for one and are not held.
func (s *Scheduler) Queued(rule *policy.Rule) (places int, names []string) {
	var all []contender
	for q, l := range s.lines {
		if q.rule != rule.Clause || s.tally.statusOf(q).State != planner.Queued {
			continue
		}
		for c := range l.nodes.Ascend {
			c.queue = q
			all = append(all, c)
		}
	}
	slices.SortFunc(all, compareContenders)
	names = []string{}
	for _, c := range all {
		names = append(names, c.node)
	}
	return s.tally.places(rule), slices.Compact(names)
}

// Remainder tells somebody who has waited for backfill that the roll goes on, or is empty.
func (r RuleCounts) Remainder() string {
	queued, inProgress := r.Counts[planner.Queued], r.Counts[planner.Placed]
	if queued+inProgress == 0 {
		return ""
	}
	return fmt.Sprintf("Rule %q goes on rolling, with %d in progress and %d queued. ", r.Name, inProgress, queued) +
		`Follow it with "taintkeeper nodes --state drained,draining,queued".`
}

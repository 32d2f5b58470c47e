package schedule

import (
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Progress is how far backfill has come with the nodes that it may touch.
type Progress struct {
	// Summary counts all nodes.
	Summary
	// Waiting counts the nodes that are still to be touched, and Held those with a taint that is held.
	Waiting, Held int
	// Paused counts those of the waiting nodes that wait only for a pause to end.
	Paused int
	// Failing holds the lasting trouble of each node that has any, and Failed that of the nodes that were given up.
	Failing, Failed map[string]error
}

// Progress sums up, at a cost that grows only with the nodes that have work.
func (s *Scheduler) Progress(now time.Time) Progress {
	p := Progress{Summary: s.tally.Summary(), Failing: map[string]error{}, Failed: map[string]error{}}
	for name, n := range s.nodes {
		var free, held, turnDue, turnGivenUp bool
		for _, d := range n.needs {
			state, givenUp := s.tally.statusOf(d.queue).State, exhausted(d.failures, s.MaxAttempts)
			free = free || state == planner.Due
			held = held || state == planner.Held
			turnGivenUp = turnGivenUp || givenUp
			turnDue = turnDue || d.queue.turn != NoTurn && !givenUp && s.admits(d) && d.podsMayAllow()
		}
		_, _, touchDue := s.nextAction(now, name, n)
		trouble := n.trouble()
		switch {
		case touchDue || turnDue || n.busy:
			p.Waiting++
		case s.policy.Paused && !n.write:
			if n.dueWrite || free {
				p.Waiting++
				p.Paused++
			}
		case n.write || free || turnGivenUp:
			p.Failed[name] = trouble
		}
		if held {
			p.Held++
		}
		if trouble != nil {
			p.Failing[name] = trouble
		}
	}
	for _, rule := range s.policy.WithPlaces { // The rows start with the policy's rules, in its order.
		p.Rules[slices.Index(s.policy.Rules.All, rule)].Add(s.past[rule.Fingerprint])
	}
	return p
}

package schedule

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/policy"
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
			free, held, turnGivenUp = free || state == planner.Due, held || state == planner.Held, turnGivenUp || givenUp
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

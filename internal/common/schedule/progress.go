package schedule

import "time"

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
		free, held := s.tally.Split(n.dueLimited)
		_, _, touchDue := s.nextAction(now, name, n)
		_, _, turnDue := s.turnOf(name, n)
		trouble := n.trouble()
		switch {
		case touchDue || turnDue || n.busy:
			p.Waiting++
		case s.policy.Paused && !n.write:
			if n.dueWrite || len(free) > 0 {
				p.Waiting++
				p.Paused++
			}
		case n.write || len(free) > 0:
			p.Failed[name] = trouble
		}
		if len(held) > 0 {
			p.Held++
		}
		if trouble != nil {
			p.Failing[name] = trouble
		}
	}
	s.addRolls(&p)
	return p
}

package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Turn is a kind of permit that is given to one node at a time, by all the processes that backfill.
type Turn int

// The kinds of turn.
const (
	NoTurn Turn = iota
	// EvictionTurn is for a NoExecute, or for the start of its drain. Two are at least the eviction interval apart.
	EvictionTurn
	// PlaceTurn is for a place. The next is counted only once the last is stored.
	PlaceTurn
)

func turnFor(n planner.Need) Turn {
	switch {
	case n.Kind == planner.Place:
		return PlaceTurn
	case n.Kind == planner.Give && n.IsNoExecute():
		return EvictionTurn
	default:
		return NoTurn
	}
}

// turns is the state of one kind.
type turns struct {
	underWay bool
	next     time.Time
	// byTeams counts the turns that teams have had, and lastOf holds that count as of each team's last.
	byTeams int
	lastOf  map[string]int
}

// contender is a node that waits for a turn.
type contender struct {
	node  string
	queue queue
	// rank is 0 for the main policy's rules, and then lowest for the team whose last turn is longest ago.
	rank  int
	since time.Time
}

// compareContenders is the order of turns.
// A node that is unavailable comes first, and then the one that has waited longest.
func compareContenders(a, b contender) int {
	first := func(c contender) int {
		if c.queue.unavailable {
			return 0
		}
		return 1
	}
	return cmp.Or(a.rank-b.rank, first(a)-first(b), a.since.Compare(b.since),
		cmp.Compare(a.node, b.node), cmp.Compare(a.queue.rule.Name, b.queue.rule.Name))
}

// nextTurn returns the turn to take now, or else when there may be one.
func (s *Scheduler) nextTurn(now time.Time, turn Turn) (_ *Action, wake time.Time) {
	state := &s.turns[turn]
	noPlaces := turn == PlaceTurn && len(s.policy.WithPlaces) == 0
	if noPlaces || state.underWay || s.Concurrency == 0 {
		return nil, wake
	}
	var best *contender
	for q, l := range s.lines {
		if q.turn != turn || l.blocked || l.nodes.Len() == 0 {
			continue
		}
		if state.next.After(now) {
			return nil, state.next
		}
		team := s.policy.TeamOf(q.rule.Name)
		for c := range l.nodes.Ascend {
			c.queue, c.rank = q, min(len(team), 1)+state.lastOf[team]
			if best != nil && compareContenders(c, *best) > 0 {
				break
			}
			// A round of evictions may keep a node busy for long, but a place waits for the node's
			// touch, to keep the order of the queue.
			n := s.nodes[c.node]
			if n.busy && turn == EvictionTurn {
				continue
			}
			requests, at := s.requestsIn(n, q)
			if len(requests) > 0 && at.After(now) {
				wake = times.Earliest(wake, at)
			} else if len(requests) > 0 {
				best = new(c)
			}
		}
	}
	if best == nil || s.nodes[best.node].busy {
		return nil, wake
	}
	if team := s.policy.TeamOf(best.queue.rule.Name); team != "" {
		state.byTeams++
		state.lastOf = put(state.lastOf, team, state.byTeams)
	}
	n := s.nodes[best.node]
	state.underWay, n.busy = true, true
	requests, _ := s.requestsIn(n, best.queue)
	return &Action{Node: best.node, Turn: turn, Touch: planner.Touch{Spare: n.spared("")}, Requests: requests}, wake
}

// requestsIn returns what a node's turn in a queue would be for, and when it may be taken.
// A turn is for a place in that queue's rule alone, but for every NoExecute that the node may have.
func (s *Scheduler) requestsIn(n *node, q queue) (requests []Request, from time.Time) {
	all, from := s.admitted(n, q.turn)
	if q.turn == PlaceTurn {
		return slices.DeleteFunc(all, func(r Request) bool { return r.By != q.rule }), from
	}
	// Of several rules that give one taint, the last that need not wait for pods has the turn, or else the last.
	for _, waitsForPods := range []bool{false, true} {
		for _, r := range slices.Backward(all) {
			taken := slices.ContainsFunc(requests, func(other Request) bool {
				return idOf(other.Change) == idOf(r.Change)
			})
			if !taken && r.DependsOnPods() == waitsForPods {
				requests = append(requests, r)
			}
		}
	}
	return requests, from
}

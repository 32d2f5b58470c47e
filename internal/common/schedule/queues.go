package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// gather is how long a limited change waits once it is due. Nodes that become
// due together are then all counted against their rule's limits first.
const gather = 100 * time.Millisecond

// line is the nodes in one queue.
type line struct {
	nodes sets.Set[string]
	// held is whether the queue was when Next last looked, or has been since.
	held bool
}

// requeue moves a node to the queues of its limited changes, and notes since when each of those is due.
func (s *Scheduler) requeue(now time.Time, name string, n *node, limited []planner.Change) {
	for _, c := range n.limited {
		s.lines[queueOf(c)].nodes.Delete(name)
	}
	var dueSince map[taint.ID]time.Time
	for _, c := range limited {
		q := queueOf(c)
		if s.lines[q] == nil {
			s.lines[q] = &line{nodes: sets.New[string]()}
		}
		// A hold can come and go between two calls of Next, as it does while all nodes are planned anew.
		s.lines[q].held = s.lines[q].held || s.tally.holds(q)
		s.lines[q].nodes.Insert(name)
		dueSince = put(dueSince, idOf(c), cmp.Or(n.dueSince[idOf(c)], now))
	}
	n.limited, n.dueSince = limited, dueSince

	switch {
	case !slices.ContainsFunc(limited, NeedsTurn):
		n.turn, n.inLineSince = backoff{}, time.Time{}
	case n.inLineSince.IsZero():
		n.inLineSince = now
		for _, d := range n.drains { // It keeps its place under a new leader.
			n.inLineSince = times.Earliest(n.inLineSince, d.Since)
		}
	}
}

// followHolds reviews the nodes of each queue that is no longer held, and forgets the empty ones.
func (s *Scheduler) followHolds(now time.Time) {
	maps.DeleteFunc(s.lines, func(_ queue, l *line) bool { return l.nodes.Len() == 0 })
	freed := sets.New[string]()
	for q, l := range s.lines {
		wasHeld := l.held
		l.held = s.tally.holds(q)
		if wasHeld && !l.held {
			maps.Copy(freed, l.nodes)
		}
	}
	for _, name := range sets.List(freed) {
		s.review(now, name, s.nodes[name])
	}
}

// grantable returns those of a node's limited changes that are not held, and that need a turn or do not.
// from is when they may be made.
func (s *Scheduler) grantable(n *node, turns bool) (free []planner.Change, from time.Time) {
	free, _ = s.tally.Split(n.limited)
	free = slices.DeleteFunc(free, func(c planner.Change) bool { return NeedsTurn(c) != turns })
	for _, c := range free {
		from = latest(from, n.dueSince[idOf(c)].Add(gather))
	}
	return free, from
}

// nextAction returns what is next for a node, turns aside, and when it may be done. It returns false if nothing is.
func (s *Scheduler) nextAction(now time.Time, name string, n *node) (a Action, at time.Time, ok bool) {
	a.Node = name
	a.Touch, at, ok = n.nextTouch(s.MaxAttempts)

	free, from := s.grantable(n, false)
	free = slices.DeleteFunc(free, func(c planner.Change) bool { return exhausted(n.touch, s.MaxAttempts) || n.givenUp(c, s.MaxAttempts) })
	for _, c := range free {
		from = latest(from, n.touch.until, n.delayOf(c).until)
	}
	if len(free) > 0 {
		if !ok || from.Before(at) {
			a.Touch.Spare, at, ok = n.spared(taint.ID{}), from, true
		}
		if !from.After(latest(now, at)) {
			a.Touch.Grant = free
		}
	}

	paced, _ := s.grantable(n, true)
	if d := n.drains.nextToEvict(paced, s.MaxAttempts > 0); d != nil {
		if !ok || latest(now, d.eviction.until).Before(at) {
			return Action{Node: name, Evict: new(d.Drain)}, d.eviction.until, true
		}
	}
	if !ok {
		return s.awaitEmpty(name, n)
	}
	return a, at, ok
}

// turnOf returns what a turn would do for the node, and when it may be taken. It returns false if it would do nothing.
func (s *Scheduler) turnOf(name string, n *node) (a Action, at time.Time, ok bool) {
	a.Node = name
	free, from := s.grantable(n, true)
	// Of several rules that give one taint, the last that need not wait for pods has the turn, or else the last.
	for _, waitsForPods := range []bool{false, true} {
		for _, c := range slices.Backward(free) {
			possible, onceEmpty := n.drains.inTurn(s.policy, c, n.limited)
			taken := slices.ContainsFunc(a.Touch.Grant, func(other planner.Change) bool { return idOf(other) == idOf(c) })
			if !possible || taken || waitsForPods != (onceEmpty != nil) {
				continue
			}
			a.Touch.Grant = append(a.Touch.Grant, c)
			if waitsForPods {
				a.OnceEmpty = append(a.OnceEmpty, *onceEmpty)
			}
		}
	}
	a.Touch.Spare = n.spared(taint.ID{})
	return a, latest(from, n.turn.until), a.IsTurn() && !exhausted(n.turn, s.MaxAttempts)
}

// nextInLine returns the turn to take now, or else when there may be one. The main policy's rules come first, and then
// the team whose last turn is longest ago. Among those it goes to the node that has waited longest.
func (s *Scheduler) nextInLine(now time.Time) (turn *Action, wake time.Time) {
	if s.takingTurn {
		return nil, wake
	}
	var taker string
	rank := func(team string) int { return min(len(team), 1) + s.lastTurns[team] }
	isAhead := func(team, name string) bool {
		return turn == nil ||
			cmp.Or(rank(team)-rank(taker), s.nodes[name].inLineSince.Compare(s.nodes[turn.Node].inLineSince), cmp.Compare(name, turn.Node)) < 0
	}
	for q, l := range s.lines {
		if !q.turns || l.held {
			continue
		}
		if s.nextTurn.After(now) {
			return nil, s.nextTurn
		}
		team := s.policy.TeamOf(q.rule.Name)
		for name := range l.nodes {
			if s.nodes[name].busy || !isAhead(team, name) {
				continue
			}
			action, at, ok := s.turnOf(name, s.nodes[name])
			if ok && at.After(now) {
				wake = times.Earliest(wake, at)
			} else if ok {
				turn, taker = &action, team
			}
		}
	}
	if taker != "" {
		s.teamTurns++
		s.lastTurns = put(s.lastTurns, taker, s.teamTurns)
	}
	return turn, wake
}

func latest(all ...time.Time) time.Time { return slices.MaxFunc(all, time.Time.Compare) }

// put sets a key in a map that may be nil, and returns the map.
func put[K comparable, V any](into map[K]V, key K, v V) map[K]V {
	if into == nil {
		into = map[K]V{}
	}
	into[key] = v
	return into
}

package schedule

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// gather is how long a need waits once it is due.
// Nodes that become due together are then all counted against their rule's limits first.
const gather = 100 * time.Millisecond

// need is what is known of one of a node's needs. It lasts for as long as the node's plans list that.
type need struct {
	Request
	queue queue
	// paused is whether a pause puts it off.
	paused bool
	// since is when it became due, or last had a turn. inLine is that time as its line knows it.
	since, inLine time.Time
	// failures holds those of its turns. rounds spaces the looks at its pods, and says what was in the way at the last.
	failures, rounds backoff
	// cleared is whether the last round found that a permit can be given.
	cleared bool
	// blockers is what the last round found in the pods' way, and told what a touch last carried of that.
	blockers, told string
}

func sameNeed(a, b planner.Need) bool {
	return a.Kind == b.Kind && a.By == b.By && idOf(a.Change) == idOf(b.Change)
}

// needFor returns what is known of a need, or nil.
func (n *node) needFor(planned planner.Need) *need {
	if i := slices.IndexFunc(n.needs, func(known *need) bool { return sameNeed(known.Need, planned) }); i >= 0 {
		return n.needs[i]
	}
	return nil
}

// finished takes the result of an action that was for the need.
func (d *need) finished(now time.Time, r Result) {
	if r.Round {
		d.surveyed(now, r)
		return
	}
	d.cleared = false // If the need goes on, its pods have to be looked at again.
	// A node that has had its turn, or has failed in it, goes to the back of the line.
	switch {
	case r.Turn == NoTurn:
	case r.Err != nil:
		d.since, d.failures = now, d.failures.failed(now, r.Err)
	case len(r.Changes) > 0:
		d.since, d.failures = now, backoff{}
	}
}

// line is the nodes in one queue, in the order of their turns.
type line struct {
	nodes *btree.BTree[contender]
	// blocked is whether a limiter kept the queue back when Next last looked, or has since.
	blocked bool
}

// requeue gives a node the needs that are due, and puts it in the lines of those that are active in spite of any pause.
func (s *Scheduler) requeue(now time.Time, name string, n *node, due, active []planner.Need) {
	for _, known := range n.needs {
		if !known.paused {
			s.lines[known.queue].nodes.Delete(contender{node: name, since: known.inLine})
		}
	}
	var needs []*need
	for _, planned := range due {
		known := n.needFor(planned)
		if known == nil || !known.DrainSince.Equal(planned.DrainSince) {
			// A drain keeps its position in line under a new leader.
			known = &need{since: cmp.Or(planned.DrainSince, now)}
		}
		known.Need, known.Rule, known.queue = planned, s.policy.Rules.Named(planned.By.Name), queueOf(planned)
		known.paused = !slices.ContainsFunc(active, func(other planner.Need) bool { return sameNeed(other, planned) })
		needs = append(needs, known)
		if known.paused {
			continue
		}
		l := s.lines[known.queue]
		if l == nil {
			l = &line{nodes: btree.New(16, func(a, b contender) bool { return compareContenders(a, b) < 0 })}
		}
		// A hold can come and go between two calls of Next, as it does while all nodes are planned anew.
		l.blocked = l.blocked || s.tally.blocker(known.queue) != nil
		known.inLine = known.since
		l.nodes.ReplaceOrInsert(contender{node: name, since: known.since})
		s.lines[known.queue] = l
	}
	n.needs = needs
}

// followLimiters reviews the nodes of each queue that is no longer kept back, and forgets the empty queues.
func (s *Scheduler) followLimiters(now time.Time) {
	resized := s.counted != s.tally.size()
	if !resized && len(s.tally.recounted) == 0 {
		return
	}
	recounted := s.tally.recounted
	s.counted, s.tally.recounted = s.tally.size(), sets.New[string]()
	freed := sets.New[string]()
	for q, l := range s.lines {
		if l.nodes.Len() == 0 {
			delete(s.lines, q)
		}
		if !resized && !recounted.Has(q.rule.Name) {
			continue
		}
		wasKept := l.blocked
		l.blocked = s.tally.blocker(q) != nil
		// The queue for places is long, and only a turn can shorten it.
		if wasKept && !l.blocked && q.turn != PlaceTurn {
			for c := range l.nodes.Ascend {
				freed.Insert(c.node)
			}
		}
	}
	for _, name := range sets.List(freed) {
		s.review(now, name, s.nodes[name])
	}
}

func (s *Scheduler) admits(d *need) bool { return !d.paused && s.tally.blocker(d.queue) == nil }

// admitted returns a node's needs for a kind of turn that every limiter admits, and from when.
func (s *Scheduler) admitted(n *node, turn Turn) (requests []Request, from time.Time) {
	for _, d := range n.needs {
		at, givenUp := d.failures.until, exhausted(d.failures, s.MaxAttempts)
		if turn == NoTurn {
			at = times.Latest(n.touch.until, n.delayOf(d.Change).until)
			givenUp = exhausted(n.touch, s.MaxAttempts) || n.givenUp(d.Change, s.MaxAttempts)
		}
		if d.queue.turn == turn && !givenUp && s.admits(d) && d.podsMayAllow() {
			requests, from = append(requests, d.Request), times.Latest(from, at, d.since.Add(gather))
		}
	}
	return requests, from
}

// nextAction returns what is next for a node, turns aside, and when it may be done. It returns false if nothing is.
func (s *Scheduler) nextAction(now time.Time, name string, n *node) (a Action, at time.Time, ok bool) {
	a.Node = name
	a.Touch, at, ok = n.nextTouch(s.MaxAttempts)
	if !ok && n.news() != nil && !exhausted(n.touch, s.MaxAttempts) {
		a.Touch.Spare, at, ok = n.spared(""), n.touch.until, true
	}
	if requests, from := s.admitted(n, NoTurn); len(requests) > 0 {
		if !ok || from.Before(at) {
			a.Touch.Spare, at, ok = n.spared(""), from, true
		}
		if !from.After(times.Latest(now, at)) {
			a.Requests = requests
		}
	}
	for _, d := range n.needs {
		isFirst := !ok || times.Latest(now, d.rounds.until).Before(at)
		if isFirst && s.admits(d) && s.wantsRound(d) {
			a, at, ok = Action{Node: name, Round: true, Requests: []Request{d.Request}}, d.rounds.until, true
		}
	}
	return a, at, ok
}

// put sets a key in a map that may be nil, and returns the map.
func put[K comparable, V any](into map[K]V, key K, v V) map[K]V {
	if into == nil {
		into = map[K]V{}
	}
	into[key] = v
	return into
}

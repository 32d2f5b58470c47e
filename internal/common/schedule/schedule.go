// Package schedule decides what backfill does next. Plans, results and the time go
// in, and actions come out: it calls nothing and has no clock.
//
// A limited change waits in a queue. The Tally holds a queue while its rule is over a limit. One that is
// not held lets all its nodes through at once or, for NoExecute, one turn at a time.
package schedule

import (
	"container/heap"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Options limits what a Scheduler hands out.
type Options struct {
	// Concurrency is how many ordinary touches may be under way. With 0 there are no actions at all.
	Concurrency int
	// MaxAttempts is how often something may fail before it is given up, or 0 for no limit.
	MaxAttempts int
}

// Action is a touch to make, or a round of evictions.
type Action struct {
	Node  string
	Touch planner.Touch
	// OnceEmpty holds the NoExecute taints that need a survey. Those that the touch grants come only if it finds no obstacle.
	OnceEmpty []Drain
	// Evict, if set, takes the place of a touch. It is the drain whose pods are to be evicted.
	Evict *Drain
	// Place, if set, is what the touch gives.
	Place *Place
}

// IsTurn reports whether the touch brings NoExecute, and so must keep to the eviction interval.
func (a Action) IsTurn() bool {
	return slices.ContainsFunc(a.Touch.Grant, NeedsTurn)
}

// Result is what came of an Action.
type Result struct {
	Action
	// Changes is what the touch did or, after an error, was to do.
	Changes []planner.Change
	// Survey is what a round of evictions went by.
	Survey Survey
	// Err is, after evictions, why the node is not empty yet.
	Err error
	// Refused is whether the error is somebody else's verdict on what the touch would have stored.
	Refused bool
	// NextTurn is, after a turn or a place, the earliest time for another.
	NextTurn time.Time
}

// Scheduler is not safe for concurrent use. One change to a node costs it work for that node only.
type Scheduler struct {
	Options
	// Done is, by rule, how many nodes an earlier leader has seen through its roll. The next Restart takes it.
	Done map[string]int

	policy *policy.Policy
	tally  *Tally
	nodes  map[string]*node
	// ready holds, in order, the nodes whose ordinary touch may be made now.
	ready  []string
	timers timers
	lines  map[queue]*line
	rolls  []*roll

	// teamTurns counts the turns that teams have had, and lastTurns holds that count as of each one's last.
	teamTurns int
	lastTurns map[string]int

	touching                     int
	takingTurn, placing, recount bool
	nextTurn, nextPlacing        time.Time
}

// New returns a Scheduler that knows of no node.
func New(o Options) *Scheduler {
	s := &Scheduler{Options: o, policy: policy.None(), nodes: map[string]*node{}, lines: map[queue]*line{}}
	s.tally = NewTally(s.policy)
	return s
}

// Restart forgets all plans, after a change that may concern any node. Every node
// must be planned again before Next is called, or a rule's limit would be tested on too few.
func (s *Scheduler) Restart(now time.Time, p *policy.Policy, nodes []string) {
	edited, exists := p.ID != s.policy.ID, sets.New(nodes...)
	s.policy, s.tally = p, NewTally(p)
	s.restartRolls(p, exists)
	if edited {
		s.nextTurn = time.Time{} // The interval may be another.
	}
	for name, n := range s.nodes {
		if !exists.Has(name) {
			s.Gone(now, name)
		} else if edited {
			n.touch, n.turn, n.refused, n.made, n.restDone = backoff{}, backoff{}, nil, nil, false
		}
	}
}

// Plan plans a node under the policy of the last Restart. One that is not to be touched still counts against limits.
func (s *Scheduler) Plan(world planner.World, node *corev1.Node, touchable bool) planner.Plan {
	touch := planner.Touch{Interrupted: s.interrupted(node.Name)}
	plan := planner.PlanTouch(s.policy, world, node, touch)
	// Limits and reports go by all that is due, although a pause puts some of it off.
	due := plan
	if s.policy.Paused {
		due = planner.PlanTouch(s.policy.Resume(), world, node, touch)
	}
	s.tally.Set(node.Name, due)
	queued := due.Queued
	if touchable {
		s.setPlan(world.Now, node.Name, plan, due)
	} else {
		queued = nil
		s.setPlan(world.Now, node.Name, planner.Plan{Recheck: plan.Recheck}, planner.Plan{})
	}
	for _, r := range s.rolls {
		r.follow(world.Now, node.Name, slices.Contains(due.Places, r.rule.Clause), queued)
	}
	return due
}

func (s *Scheduler) interrupted(name string) []string {
	if n := s.nodes[name]; n != nil {
		return n.interrupted
	}
	return nil
}

// Gone forgets a node.
func (s *Scheduler) Gone(now time.Time, name string) {
	s.tally.Delete(name)
	for _, r := range s.rolls {
		r.holders.Delete(name)
		delete(r.queue, name)
	}
	if n := s.nodes[name]; n != nil {
		n.made = nil
		s.setPlan(now, name, planner.Plan{}, planner.Plan{})
	}
}

func (s *Scheduler) setPlan(now time.Time, name string, plan, due planner.Plan) {
	n := s.nodes[name]
	if n == nil {
		n = &node{}
		s.nodes[name] = n
	}
	n.write, n.dueWrite, n.dueLimited = plan.Write, due.Write, due.Limited
	n.changes, n.recheck, n.interrupted = plan.Changes, plan.Recheck, plan.Interrupted
	n.drains, n.emptying = n.drains.planned(s.policy, due), plan.Emptying
	s.requeue(now, name, n, plan.Limited)
	s.review(now, name, n)
}

// review queues the node if it can be touched now, sets its timer, or drops it if there is nothing to remember.
func (s *Scheduler) review(now time.Time, name string, n *node) {
	if n.busy {
		return
	}
	wake := times.Earliest(n.forget(now), n.recheck)
	_, at, due := s.nextAction(now, name, n)
	switch {
	case due && at.After(now):
		wake = times.Earliest(wake, at)
	case due && !n.queued && s.Concurrency > 0:
		n.queued = true
		s.ready = append(s.ready, name)
	}
	// A timer that is set for an earlier time brings the node back here soon enough.
	if times.Earliest(n.wake, wake) != n.wake {
		n.wake = wake
		heap.Push(&s.timers, timer{wake, name})
	}
	if !n.write && !n.dueWrite && len(n.dueLimited) == 0 && len(n.limited) == 0 && wake.IsZero() && !n.queued {
		delete(s.nodes, name)
	}
}

// Expired returns the nodes whose time has come. They are to be planned again.
func (s *Scheduler) Expired(now time.Time) (names []string) {
	for len(s.timers) > 0 && !s.timers[0].at.After(now) {
		t := s.timers[0]
		heap.Pop(&s.timers)
		if n := s.nodes[t.node]; n != nil && n.wake.Equal(t.at) {
			n.wake = time.Time{}
			names = append(names, t.node)
		}
	}
	return names
}

// Next returns what to start now, and when to call Expired and Next again at the
// latest. That is the zero time if only news can give it something to do.
func (s *Scheduler) Next(now time.Time) (actions []Action, wake time.Time) {
	if s.Concurrency == 0 {
		return nil, s.timers.first()
	}
	s.followHolds(now)
	turn, turnAt := s.nextInLine(now)
	if turn != nil {
		s.takingTurn, s.nodes[turn.Node].busy = true, true
		actions = append(actions, *turn)
	}
	place, placeAt := s.nextPlace(now)
	if place != nil {
		s.placing, s.recount = true, false
		actions = append(actions, *place)
	}
	for s.touching < s.Concurrency && len(s.ready) > 0 {
		name, n := s.ready[0], s.nodes[s.ready[0]]
		s.ready, n.queued = s.ready[1:], false
		action, at, due := s.nextAction(now, name, n)
		if due && !at.After(now) && !n.busy {
			s.touching++
			n.busy = true
			actions = append(actions, action)
		} else {
			s.review(now, name, n)
		}
	}
	for i, a := range actions {
		actions[i].Touch.Interrupted = s.interrupted(a.Node)
	}
	return actions, times.Earliest(s.timers.first(), times.Earliest(turnAt, placeAt))
}

// Finished takes the result of an action. The node must then be planned again, or be Gone.
func (s *Scheduler) Finished(now time.Time, r Result) {
	if r.Place != nil {
		s.placed(now, r)
		return
	}
	n := s.nodes[r.Node]
	n.busy = false
	if len(r.OnceEmpty) > 0 && !r.IsTurn() {
		n.looks = n.looks.next(now, firstEviction, lastEviction, nil)
	}
	if r.Evict != nil {
		s.touching--
		if d := n.drains.of(r.Evict.Change); d != nil {
			d.evicted(now, r.Survey, r.Err)
		}
		return
	}
	failures := &n.touch
	if r.IsTurn() {
		s.takingTurn, s.nextTurn = false, r.NextTurn
		failures = &n.turn
		for _, d := range n.drains {
			d.empty = false // If it is still under way, it has to be looked at again.
		}
	} else {
		s.touching--
		n.restDone = len(r.Touch.Spare) == len(n.refused)
	}
	switch {
	case r.Err == nil:
		n.succeeded(now, r.Changes)
		if len(r.Changes) > 0 || !r.IsTurn() {
			*failures = backoff{}
		}
	case r.Refused && !r.IsTurn() && n.suspect(now, r):
		n.restDone = false
	default:
		*failures, n.restDone = failures.failed(now, r.Err), false
	}
	// A node that has had its turn, or has failed in it, goes to the back of the line.
	hadTurn := r.Err != nil || len(r.Changes) > 0
	if hadTurn && r.IsTurn() {
		n.inLineSince = now
	}
}

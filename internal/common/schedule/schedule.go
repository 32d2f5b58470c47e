// Package schedule decides what backfill does next. Plans, results and the time go
// in, and actions come out: it calls nothing and has no clock.
//
// Two things limit taints, apart from each other. A rule is capped by the
// policy's Tally, which holds it while it has too many nodes. NoExecute is paced by
// turns, of which there is one at a time, for the node that has waited longest.
package schedule

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// gather is how long a node waits before it can have a turn. Nodes that become
// due together are then all counted against their rule's limit first.
const gather = 100 * time.Millisecond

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
	// OnceEmpty holds those of the touch's NoExecute taints for which a drain must start instead, if they would evict a pod.
	OnceEmpty []corev1.Taint
	// Evict, if set, takes the place of a touch. It holds the NoExecute taints whose pods are to be evicted.
	Evict []corev1.Taint
}

// IsTurn reports whether the touch brings NoExecute, and so must keep to the eviction interval.
func (a Action) IsTurn() bool { return len(a.Touch.NoExecute) > 0 }

// Result is what came of an Action.
type Result struct {
	Action
	// Edits is what the touch did or, after an error, was to do.
	Edits []planner.Edit
	// Err is, after evictions, why the node is not empty yet.
	Err error
	// Refused is whether the error is somebody else's verdict on what the touch would have stored.
	Refused bool
	// NextTurn is, after a turn, the earliest time for another.
	NextTurn time.Time
}

// Scheduler is not safe for concurrent use. One change to a node costs it work for that node only.
type Scheduler struct {
	Options
	policy *policy.Policy
	tally  *planner.Tally
	nodes  map[string]*node
	// ready holds, in order, the nodes whose ordinary touch may be made now.
	ready  []string
	timers timers
	// inLine holds the nodes that wait for a turn, and capped those that are due a capped taint.
	inLine, capped byRule
	// holds is whether each of their rules was held when Next last looked: wholly, and for evictions.
	holds map[policy.Clause][2]bool

	touching   int
	takingTurn bool
	nextTurn   time.Time
}

// New returns a Scheduler that knows of no node.
func New(o Options) *Scheduler {
	s := &Scheduler{Options: o, policy: policy.None(), nodes: map[string]*node{}, inLine: byRule{}, capped: byRule{}}
	s.tally = planner.NewTally(s.policy)
	return s
}

// Restart forgets all plans, after a change that may concern any node. Every node
// must be planned again before Next is called, or a rule's limit would be tested on too few.
func (s *Scheduler) Restart(now time.Time, p *policy.Policy, nodes []string) {
	edited, exists := p.Hash != s.policy.Hash, sets.New(nodes...)
	s.policy, s.tally = p, planner.NewTally(p)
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

// Planned takes a node's latest plan. A node that is not to be touched still counts against limits.
func (s *Scheduler) Planned(now time.Time, name string, plan planner.Plan, touchable bool) {
	s.tally.Set(name, plan)
	if !touchable {
		plan = planner.Plan{Recheck: plan.Recheck}
	}
	s.setPlan(now, name, plan)
}

// Interrupted returns what the next plan of a node must be told of waits that were broken off.
func (s *Scheduler) Interrupted(name string) []string {
	if n := s.nodes[name]; n != nil {
		return n.interrupted
	}
	return nil
}

// Gone forgets a node.
func (s *Scheduler) Gone(now time.Time, name string) {
	s.tally.Delete(name)
	if n := s.nodes[name]; n != nil {
		n.made = nil
		s.setPlan(now, name, planner.Plan{})
	}
}

func (s *Scheduler) setPlan(now time.Time, name string, plan planner.Plan) {
	n := s.nodes[name]
	if n == nil {
		n = &node{}
		s.nodes[name] = n
	}
	s.inLine.move(name, n.paced, plan.Paced)
	s.capped.move(name, n.capped, plan.Capped)
	n.write, n.edits, n.paced, n.capped, n.recheck = plan.Write, plan.Edits, plan.Paced, plan.Capped, plan.Recheck
	n.finishing, n.interrupted = plan.Finishing, plan.Interrupted
	n.drains = slices.DeleteFunc(slices.Clone(plan.Waits), func(w planner.Wait) bool { return w.Phase != planner.Draining })
	if len(n.paced) > 0 && n.waitingSince.IsZero() {
		n.waitingSince = now
		for _, w := range n.drains { // It keeps its place under a new leader.
			n.waitingSince = times.Earliest(n.waitingSince, w.Since)
		}
	}
	if len(n.capped) > 0 {
		n.cappedSince = cmp.Or(n.cappedSince, now)
	}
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
	case due && !n.queued && s.mayTouch(n):
		n.queued, s.ready = true, append(s.ready, name)
	}
	// A timer that is set for an earlier time brings the node back here soon enough.
	if times.Earliest(n.wake, wake) != n.wake {
		n.wake = wake
		heap.Push(&s.timers, timer{wake, name})
	}
	if !n.write && len(n.paced)+len(n.capped) == 0 && wake.IsZero() && !n.queued {
		delete(s.nodes, name)
	}
}

// mayTouch lets a pause stop all but the finishing of a new node, which is closed until then.
func (s *Scheduler) mayTouch(n *node) bool {
	stopped := s.policy.Paused && !n.finishing
	return s.Concurrency > 0 && !stopped
}

// Expired returns the nodes whose time has come. They are to be planned again.
func (s *Scheduler) Expired(now time.Time) (names []string) {
	for len(s.timers) > 0 && !s.timers[0].at.After(now) {
		t := s.timers[0]
		heap.Pop(&s.timers)
		if n := s.nodes[t.node]; n != nil && n.wake.Equal(t.at) {
			n.wake, names = time.Time{}, append(names, t.node)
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
		s.takingTurn, s.nodes[turn.Node].busy, actions = true, true, append(actions, *turn)
	}
	for s.touching < s.Concurrency && len(s.ready) > 0 {
		name, n := s.ready[0], s.nodes[s.ready[0]]
		s.ready, n.queued = s.ready[1:], false
		if action, at, due := s.nextAction(now, name, n); due && !at.After(now) && !n.busy && s.mayTouch(n) {
			s.touching, n.busy, actions = s.touching+1, true, append(actions, action)
		} else {
			s.review(now, name, n)
		}
	}
	for i, a := range actions {
		actions[i].Touch.Interrupted = s.Interrupted(a.Node)
	}
	return actions, times.Earliest(s.timers.first(), turnAt)
}

// nextInLine returns the turn to take now, or else when there may be one.
func (s *Scheduler) nextInLine(now time.Time) (*Action, time.Time) {
	if s.takingTurn || len(s.inLine) == 0 || s.policy.Paused {
		return nil, time.Time{}
	}
	if s.nextTurn.After(now) {
		return nil, s.nextTurn
	}
	var first string
	var wake time.Time
	for rule, names := range s.inLine {
		if s.tally.Held(rule, true) {
			continue
		}
		for name := range names {
			n := s.nodes[name]
			switch from := latest(n.waitingSince.Add(gather), n.turn.until); {
			case n.busy || exhausted(n.turn, s.MaxAttempts):
			case from.After(now):
				wake = times.Earliest(wake, from)
			case first != "" && cmp.Or(n.waitingSince.Compare(s.nodes[first].waitingSince), cmp.Compare(name, first)) >= 0:
			case s.turnOf(name, n).IsTurn():
				first = name
			}
		}
	}
	if first == "" {
		return nil, wake
	}
	turn := s.turnOf(first, s.nodes[first])
	turn.Touch.Spare = s.nodes[first].spared(taint.ID{})
	return &turn, time.Time{}
}

// Finished takes the result of an action. The node must then be planned again, or be Gone.
func (s *Scheduler) Finished(now time.Time, r Result) {
	n := s.nodes[r.Node]
	n.busy = false
	if len(r.Evict) > 0 {
		s.touching--
		n.eviction, n.empty = n.eviction.next(now, firstEviction, lastEviction, r.Err), r.Err == nil
		return
	}
	failures := &n.touch
	if r.IsTurn() {
		s.takingTurn, s.nextTurn, failures = false, r.NextTurn, &n.turn
		n.empty = false // If it is still draining, it has to be looked at again.
	} else {
		s.touching--
		n.restDone = len(r.Touch.Spare) == len(n.refused)
	}
	switch {
	case r.Err == nil:
		n.succeeded(now, r.Edits)
		if len(r.Edits) > 0 || !r.IsTurn() {
			*failures = backoff{}
		}
	case r.Refused && !r.IsTurn() && n.suspect(now, r):
		n.restDone = false
	default:
		*failures, n.restDone = failures.failed(now, r.Err), false
	}
	// A node that has had its turn, or has failed in it, goes to the back of the line.
	if hadTurn := r.Err != nil || len(r.Edits) > 0; hadTurn && r.IsTurn() {
		n.waitingSince = now
	}
}

type timer struct {
	at   time.Time
	node string
}

// timers is a heap with the earliest first.
type timers []timer

func (t timers) first() time.Time {
	if len(t) == 0 {
		return time.Time{}
	}
	return t[0].at
}

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].at.Before(t[j].at) }
func (t timers) Swap(i, j int)      { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)        { *t = append(*t, x.(timer)) } //nolint:errcheck // Nothing else is pushed.

func (t *timers) Pop() any {
	*t = (*t)[:len(*t)-1]
	return nil
}

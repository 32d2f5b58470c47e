// Package schedule decides what backfill does next. Plans, results and the time go
// in, and actions come out: it calls nothing and has no clock.
//
// A node's plan lists the permits that it needs. Each is given once every limiter that covers it agrees:
//
//   - limits.go and places.go count nodes;
//   - turns.go lets one node through at a time;
//   - pods.go goes by the node's pods, and drains it.
package schedule

import (
	"cmp"
	"slices"
	"sort"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Options limits what a Scheduler hands out.
type Options struct {
	// Concurrency is how many ordinary touches may be under way. With 0 there are no actions at all.
	Concurrency int
	// MaxAttempts is how often something may fail before it is given up, or 0 for no limit.
	MaxAttempts int
	// Others counts the nodes of the cluster that it is not given, for the limits that are percentages.
	Others int
}

// Action is a touch to make, or a round of evictions.
type Action struct {
	Node string
	// Touch lacks the permits for the Requests, which WithPermits adds.
	Touch    planner.Touch
	Requests []Request
	Turn     Turn
	// Round is whether it is no touch, but a survey for its one request, and the evictions which that calls for.
	Round bool
}

// Result is what came of an Action.
type Result struct {
	Action
	// Changes is what the touch did or, after an error, was to do.
	Changes []planner.Change
	// Survey is what a round went by.
	Survey Survey
	// Err is, after a round, why the node is not empty yet.
	Err error
	// Refused is whether the error is somebody else's refusal of what the touch would have stored.
	Refused bool
	// NextTurn is, after a turn, the earliest time for another of its kind.
	NextTurn time.Time
}

// Scheduler is not safe for concurrent use. One change to a node costs it work for that node only.
type Scheduler struct {
	Options
	// Earlier is, by rule, what an earlier leader has seen of the nodes that had a place. The next Restart takes it.
	Earlier map[string]Past

	policy *policy.Policy
	tally  *Tally
	// counted is how many nodes the tally had when the limiters were last followed.
	counted int
	nodes   map[string]*node
	// ready holds, in order, the nodes whose ordinary touch may be made now.
	ready []string
	// timers has the earliest first.
	timers []timer
	lines  map[queue]*line
	turns  [PlaceTurn + 1]turns
	// past is by the rule's fingerprint.
	past     map[string]Past
	touching int
}

type timer struct {
	at   time.Time
	node string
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
	s.tally.others = s.Others
	s.restartPast(p)
	if edited {
		s.turns[EvictionTurn].next = time.Time{} // The interval may be another.
	}
	for name, n := range s.nodes {
		if !exists.Has(name) {
			s.Gone(now, name)
		} else if edited {
			n.forgetFailures()
		}
	}
}

// Plan plans a node under the policy of the last Restart. One that is not to be touched still counts against limits.
func (s *Scheduler) Plan(world planner.World, stored *corev1.Node, touchable bool) planner.Plan {
	touch := planner.Touch{Interrupted: cmp.Or(s.nodes[stored.Name], &node{}).interrupted}
	plan := planner.PlanTouch(s.policy, world, stored, touch)
	// Limits and reports go by all that is due, although a pause puts some of it off.
	due := plan
	if s.policy.Paused {
		due = planner.PlanTouch(s.policy.Resume(), world, stored, touch)
	}
	s.count(stored, due)
	if touchable {
		s.setPlan(world.Now, stored.Name, plan, due)
	} else {
		s.setPlan(world.Now, stored.Name, planner.Plan{Recheck: plan.Recheck}, planner.Plan{})
	}
	return due
}

// Take is Plan for a node that the caller has planned already, under a policy that is not paused.
func (s *Scheduler) Take(now time.Time, stored *corev1.Node, plan planner.Plan) {
	s.count(stored, plan)
	s.setPlan(now, stored.Name, plan, plan)
}

func (s *Scheduler) count(stored *corev1.Node, due planner.Plan) {
	n := cmp.Or(s.nodes[stored.Name], &node{})
	s.nodes[stored.Name] = n
	s.tally.Set(stored.Name, due)
	s.followPlaces(n, stored.UID, due.Counts)
}

// Leave does no more for a node until a time, or for good if that is zero.
// The node goes on counting as it was last planned.
func (s *Scheduler) Leave(now time.Time, name string, until time.Time) {
	if s.nodes[name] != nil {
		s.setPlan(now, name, planner.Plan{Recheck: until}, planner.Plan{})
	}
}

// Recount makes a node count by a plan that leaves backfill nothing to do.
func (s *Scheduler) Recount(name string, plan planner.Plan) { s.tally.Set(name, plan) }

// Summary counts the nodes as they were last planned.
func (s *Scheduler) Summary() Summary { return s.tally.Summary() }

// Gone forgets a node.
func (s *Scheduler) Gone(now time.Time, name string) {
	s.tally.Delete(name)
	if n := s.nodes[name]; n != nil {
		n.made = nil
		s.followPlaces(n, "", nil)
		s.Leave(now, name, time.Time{})
	}
}

func (s *Scheduler) setPlan(now time.Time, name string, plan, due planner.Plan) {
	n := s.nodes[name]
	n.write, n.dueWrite = plan.Write, due.Write
	n.changes, n.recheck, n.interrupted = plan.Changes, plan.Recheck, plan.Interrupted
	s.requeue(now, name, n, due.Needs, plan.Needs)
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
		i := sort.Search(len(s.timers), func(i int) bool { return s.timers[i].at.After(wake) })
		s.timers = slices.Insert(s.timers, i, timer{wake, name})
	}
	if !n.write && !n.dueWrite && len(n.needs)+len(n.places) == 0 && wake.IsZero() && !n.queued {
		delete(s.nodes, name)
	}
}

// Expired returns the nodes whose time has come. They are to be planned again.
func (s *Scheduler) Expired(now time.Time) (names []string) {
	for len(s.timers) > 0 && !s.timers[0].at.After(now) {
		t := s.timers[0]
		s.timers = s.timers[1:]
		n := s.nodes[t.node]
		if n == nil || !n.wake.Equal(t.at) {
			continue
		}
		n.wake = time.Time{}
		if onlyToForget := !n.write && len(n.needs) == 0 && n.recheck.IsZero(); onlyToForget {
			s.review(now, t.node, n)
		} else {
			names = append(names, t.node)
		}
	}
	return names
}

// Next returns what to start now, and when to call Expired and Next again at the
// latest. That is the zero time if only news can give it something to do.
func (s *Scheduler) Next(now time.Time) (actions []Action, wake time.Time) {
	s.followLimiters(now)
	for _, turn := range []Turn{EvictionTurn, PlaceTurn} {
		action, at := s.nextTurn(now, turn)
		wake = times.Earliest(wake, at)
		if action != nil {
			actions = append(actions, *action)
		}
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
		actions[i].Touch.Interrupted, actions[i].Touch.Permits = s.nodes[a.Node].interrupted, s.nodes[a.Node].news()
	}
	if len(s.timers) > 0 {
		wake = times.Earliest(wake, s.timers[0].at)
	}
	return actions, wake
}

// Finished takes the result of an action. The node must then be planned again, or be Gone.
func (s *Scheduler) Finished(now time.Time, r Result) {
	n := s.nodes[r.Node]
	n.busy = false
	if r.Turn == NoTurn {
		s.touching--
	} else {
		s.turns[r.Turn].underWay, s.turns[r.Turn].next = false, r.NextTurn
	}
	for _, request := range r.Requests {
		if d := n.needFor(request.Need); d != nil {
			d.finished(now, r)
		}
	}
	for _, d := range n.needs {
		if !r.Round && r.Err == nil {
			d.told = d.blockers
		}
	}
	switch {
	case r.Round:
	case r.Turn == NoTurn:
		n.touched(now, r)
	case r.Err == nil:
		n.succeeded(now, r.Changes)
	}
}

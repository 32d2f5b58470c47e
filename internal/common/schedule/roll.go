package schedule

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// A rule with maxUnavailable gives its running nodes places, one at a time, while fewer than its limit have one.

// Place is a free place in a roll, as far as this process knows. Another may have given it away meanwhile.
type Place struct {
	Rule *policy.Rule
	// Holders names, for every roll, the nodes that are known to have a place.
	Holders map[policy.Clause]sets.Set[string]
	// Recount is whether all nodes have been read anew since the last place, perhaps from before that was given.
	Recount bool
}

// roll is the state of one rule's roll. Its nodes are kept apart from those that have work, since they may be thousands for days.
type roll struct {
	rule    *policy.Rule
	holders sets.Set[string]
	queue   map[string]*waiter
	// done counts the nodes that have given up a place.
	done int
}

type waiter struct {
	since    time.Time
	changes  []planner.Change
	failures backoff
}

// restartRolls keeps what is known of each roll that an edit has not changed.
func (s *Scheduler) restartRolls(p *policy.Policy, exists sets.Set[string]) {
	earlier := s.rolls
	s.rolls, s.recount = nil, true
	for _, rule := range p.Rolling {
		r := &roll{holders: sets.New[string](), queue: map[string]*waiter{}, done: s.Done[rule.Clause.Name]}
		if i := slices.IndexFunc(earlier, func(other *roll) bool { return other.rule.Fingerprint == rule.Fingerprint }); i >= 0 {
			r = earlier[i]
		}
		r.rule, r.holders = rule, r.holders.Intersection(exists)
		maps.DeleteFunc(r.queue, func(name string, _ *waiter) bool { return !exists.Has(name) })
		s.rolls = append(s.rolls, r)
	}
	s.Done = nil
}

// follow takes in a node's place, and the changes for which it waits for one.
func (r *roll) follow(now time.Time, name string, hasPlace bool, queued []planner.Change) {
	if hasPlace {
		r.holders.Insert(name)
	} else if r.holders.Has(name) {
		r.holders.Delete(name)
		r.done++
	}
	if !slices.ContainsFunc(queued, func(c planner.Change) bool { return c.By == r.rule.Clause }) {
		delete(r.queue, name)
		return
	}
	if r.queue[name] == nil {
		r.queue[name] = &waiter{since: now}
	}
	r.queue[name].changes = slices.DeleteFunc(slices.Clone(queued), func(c planner.Change) bool { return c.By != r.rule.Clause })
}

// freePlaces returns how many more nodes may get a place now.
func (t *Tally) freePlaces(rule *policy.Rule) int {
	return max(rule.Places(t.counts[count{rule.Clause, matched}])-t.counts[count{rule.Clause, hasPlace}], 0)
}

func (t *Tally) holdsAny(changes []planner.Change) bool {
	return slices.ContainsFunc(changes, func(c planner.Change) bool { return t.holds(queueOf(c)) })
}

// candidates yields the nodes of a roll's queue that could be given a place, if it has one free.
func (s *Scheduler) candidates(r *roll) iter.Seq2[string, *waiter] {
	return func(yield func(string, *waiter) bool) {
		if s.policy.Paused || s.tally.freePlaces(r.rule) == 0 {
			return
		}
		for name, w := range r.queue {
			if !exhausted(w.failures, s.MaxAttempts) && !s.tally.holdsAny(w.changes) && !yield(name, w) {
				return
			}
		}
	}
}

// nextPlace returns the place to give now, or else when there may be one. It goes to the node that has waited longest.
func (s *Scheduler) nextPlace(now time.Time) (a *Action, wake time.Time) {
	if s.placing {
		return nil, wake
	}
	if s.nextPlacing.After(now) {
		return nil, s.nextPlacing
	}
	var first *waiter
	var node string
	var in *roll
	for _, r := range s.rolls {
		for name, w := range s.candidates(r) {
			isAhead := first == nil || cmp.Or(w.since.Compare(first.since), cmp.Compare(name, node)) < 0
			if at := latest(w.since.Add(gather), w.failures.until); at.After(now) {
				wake = times.Earliest(wake, at)
			} else if isAhead {
				first, node, in = w, name, r
			}
		}
	}
	if first == nil {
		return nil, wake
	}
	place := &Place{Rule: in.rule, Recount: s.recount}
	for _, r := range s.rolls {
		place.Holders = put(place.Holders, r.rule.Clause, r.holders.Clone())
	}
	return &Action{Node: node, Touch: placingTouch(first.changes), Place: place}, wake
}

// placingTouch gives a place, and with it all that closes the node. A NoExecute still takes its turn.
func placingTouch(queued []planner.Change) planner.Touch {
	touch := planner.Touch{Place: []string{queued[0].By.Name}}
	for _, c := range queued {
		if c.Drains {
			c.Taint.Effect = corev1.TaintEffectNoSchedule
		}
		if !NeedsTurn(c) {
			touch.Grant = append(touch.Grant, c)
		}
	}
	return touch
}

// placed takes the result of giving a place. A node that has failed goes to the back of the queue.
func (s *Scheduler) placed(now time.Time, result Result) {
	s.placing, s.nextPlacing = false, result.NextTurn
	for _, r := range s.rolls {
		if w := r.queue[result.Node]; w != nil && r.rule.Clause == result.Place.Rule.Clause && result.Err != nil {
			w.since, w.failures = now, w.failures.failed(now, result.Err)
		}
	}
}

// addRolls counts the nodes that are about to get a place as waiting, and those that wait for one as queued.
func (s *Scheduler) addRolls(p *Progress) {
	for _, r := range s.rolls {
		candidates := 0
		for range s.candidates(r) {
			candidates++
		}
		p.Waiting += min(candidates, s.tally.freePlaces(r.rule))
		for name, w := range r.queue {
			if exhausted(w.failures, s.MaxAttempts) {
				p.Failed[name] = w.failures.cause
			}
			if w.failures.attempts >= lasting {
				p.Failing[name] = w.failures.cause
			}
			if s.tally.holdsAny(w.changes) {
				p.Held++
			}
		}
		if i := slices.IndexFunc(p.Rules, func(row RuleCounts) bool { return row.Name == r.rule.Clause.Name }); i >= 0 {
			p.Rules[i].Done = r.done
		}
	}
}

// awaitEmpty returns the action that asks whether a node's evicted pods have gone. A run that must end asks once.
func (s *Scheduler) awaitEmpty(name string, n *node) (a Action, at time.Time, ok bool) {
	askedOnce := s.MaxAttempts > 0 && n.looks.attempts > 0
	a.Node = name
	for _, c := range n.emptying {
		a.OnceEmpty = append(a.OnceEmpty, Drain{Change: c})
	}
	return a, n.looks.until, len(n.emptying) > 0 && s.Concurrency > 0 && !askedOnce
}

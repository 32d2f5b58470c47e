package schedule

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// This file is about the taints that only backfill gives: those that are capped, and those that need a drain.

const (
	// A node's pods are evicted again and again, with a pause that grows from one of these to the other.
	firstEviction = 250 * time.Millisecond
	lastEviction  = 3 * time.Second
)

// ErrDrainOverdue is the cause of the trouble with a node whose drain has passed its timeout.
var ErrDrainOverdue = errors.New("its drain has passed the timeout, and goes on")

// byRule holds the names of nodes under each rule that they wait for.
type byRule map[policy.Clause]sets.Set[string]

func (b byRule) move(name string, from, to []planner.Edit) {
	for _, e := range from {
		if b[e.By].Delete(name).Len() == 0 {
			delete(b, e.By)
		}
	}
	for _, e := range to {
		if b[e.By] == nil {
			b[e.By] = sets.New[string]()
		}
		b[e.By].Insert(name)
	}
}

// followHolds reviews the nodes of each rule that has become held, or has stopped being so.
func (s *Scheduler) followHolds(now time.Time) {
	was := s.holds
	s.holds = make(map[policy.Clause][2]bool, len(was))
	for _, waiting := range []byRule{s.inLine, s.capped} {
		for rule, names := range waiting {
			s.holds[rule] = [2]bool{s.tally.Held(rule, false), s.tally.Held(rule, true)}
			if before, known := was[rule]; known && before == s.holds[rule] {
				continue
			}
			for _, name := range sets.List(names) {
				s.review(now, name, s.nodes[name])
			}
		}
	}
}

// nextAction returns what is next for a node, turns aside, and when it may be done. It returns false if nothing is.
func (s *Scheduler) nextAction(now time.Time, name string, n *node) (a Action, at time.Time, ok bool) {
	a.Node = name
	a.Touch, at, ok = n.nextTouch(s.MaxAttempts)
	if free, from := s.freeCapped(n); len(free) > 0 {
		if !ok || from.Before(at) {
			a.Touch.Spare, at, ok = n.spared(taint.ID{}), from, true
		}
		if !from.After(latest(now, at)) {
			a.Touch.Capped = planner.Taints(free)
		}
	}
	if evict := s.toEvict(n); len(evict) > 0 {
		if !ok || latest(now, n.eviction.until).Before(at) {
			return Action{Node: name, Evict: evict}, n.eviction.until, true
		}
	}
	return a, at, ok
}

func latest(all ...time.Time) time.Time { return slices.MaxFunc(all, time.Time.Compare) }

// freeCapped returns the capped edits that are not held, and when they may be made.
func (s *Scheduler) freeCapped(n *node) (free []planner.Edit, from time.Time) {
	free, _ = s.tally.Split(n.capped)
	free = slices.DeleteFunc(free, func(e planner.Edit) bool { return exhausted(n.touch, s.MaxAttempts) || n.givenUp(e, s.MaxAttempts) })
	from = latest(n.cappedSince.Add(gather), n.touch.until)
	for _, e := range free {
		from = latest(from, n.delayOf(e).until)
	}
	return free, from
}

// drainFor returns the drain that is under way for an edit, or nil.
func (n *node) drainFor(e planner.Edit) *planner.Wait {
	if i := slices.IndexFunc(n.drains, func(w planner.Wait) bool { return w.Rule == e.By.Name }); i >= 0 && e.Drains {
		return &n.drains[i]
	}
	return nil
}

// toEvict returns the NoExecute taints whose pods are to be evicted.
func (s *Scheduler) toEvict(n *node) []corev1.Taint {
	if len(n.drains) == 0 || n.empty || s.drainGivenUp(n) {
		return nil
	}
	free, _ := s.tally.Split(n.paced)
	return planner.Taints(slices.DeleteFunc(free, func(e planner.Edit) bool {
		w := n.drainFor(e)
		return w == nil || w.Forced
	}))
}

// drainGivenUp reports whether a run that must end leaves the drain to the leader.
func (s *Scheduler) drainGivenUp(n *node) bool { return s.MaxAttempts > 0 && n.drainTrouble() != nil }

func (n *node) drainTrouble() error {
	if n.eviction.cause == nil || !slices.ContainsFunc(n.drains, func(w planner.Wait) bool { return w.Overdue }) {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrDrainOverdue, n.eviction.cause)
}

// turnOf returns what a turn would do for the node now. A drain takes one turn to start, and one to end.
func (s *Scheduler) turnOf(name string, n *node) Action {
	a := Action{Node: name}
	free, _ := s.tally.Split(n.paced)
	for _, e := range free {
		switch w := n.drainFor(e); {
		case !e.Drains, w != nil && w.Forced:
		case w != nil && !n.empty, slices.ContainsFunc(n.capped, func(fence planner.Edit) bool { return fence.Drains }):
			continue
		default:
			a.OnceEmpty = append(a.OnceEmpty, e.Taint)
		}
		a.Touch.NoExecute = append(a.Touch.NoExecute, e.Taint)
	}
	return a
}

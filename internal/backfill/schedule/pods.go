package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Some permits are limited by the node's pods, which only a call to the cluster shows. Such a permit depends on a
// survey that is made just before its touch. Where pods must leave first, rounds look at them and evict them until the
// way is clear.
//
// So a drain takes one turn to start and one to end. If no pod has to go first, the first turn gives the NoExecute.

const (
	// Rounds are made again and again, with a pause that grows from one of these to the other.
	firstRound = 250 * time.Millisecond
	lastRound  = 3 * time.Second

	maxBlockersText = 400
)

// ErrDrainOverdue is the cause of the trouble with a node whose drain has passed its timeout.
var ErrDrainOverdue = errors.New("its drain has passed the timeout, and goes on")

// DependsOnPods reports whether the permit waits for a survey.
func (r Request) DependsOnPods() bool {
	keepsBudgets := r.Kind == planner.Give && r.IsNoExecute() && r.Drains && !r.Forced
	return keepsBudgets || r.Yields || r.Kind == planner.CallDrained
}

// hasRounds reports whether pods are leaving the node for the request.
func (r Request) hasRounds() bool {
	return r.DependsOnPods() && (r.Kind == planner.CallDrained || !r.DrainSince.IsZero())
}

// StandsIn reports whether a newer plan of the node still has the need, and the node is still closed for it.
func (r Request) StandsIn(plan planner.Plan) bool {
	return slices.ContainsFunc(plan.Needs, func(n planner.Need) bool {
		return sameNeed(n, r.Need) && !n.Open && n.DrainSince.Equal(r.DrainSince)
	})
}

// podsMayAllow reports whether it is worth asking for the permit, by what is known of the pods.
func (d *need) podsMayAllow() bool {
	return !d.DependsOnPods() || !d.Open && (d.cleared || !d.hasRounds())
}

// wantsRound is false for a node that is still open. A run that must end leaves to the leader what may take for ever.
func (s *Scheduler) wantsRound(d *need) bool {
	mustEnd := s.MaxAttempts > 0
	leftToLeader := mustEnd && d.trouble() != nil
	if d.Kind == planner.CallDrained {
		leftToLeader = s.Concurrency == 0 || mustEnd && d.rounds.attempts > 0
	}
	return d.hasRounds() && !d.Open && !d.cleared && !leftToLeader
}

// surveyed takes the result of a round.
func (d *need) surveyed(now time.Time, r Result) {
	d.rounds, d.Request = d.rounds.next(now, firstRound, lastRound, r.Err), d.after(r.Survey, now)
	d.cleared = r.Err == nil
	if d.rounds.attempts == 1 { // An earlier leader may have recorded something.
		d.blockers, d.told = d.Pods, d.Pods
	}
	found := r.Survey
	namesObstacle := found.Blockers == nil && (found.onlyVolumes || d.Overdue)
	switch {
	case found.Obstacle == nil:
	case namesObstacle:
		d.blockers = found.Obstacle.Error()
	default:
		d.blockers = plaintext.Clip(plaintext.Some(found.Blockers, 2), maxBlockersText)
	}
}

// news returns the permits by which a touch records what is newly in the way of
// the node's pods, so that every command can tell.
func (n *node) news() (permits []planner.Permit) {
	for _, d := range n.needs {
		if d.blockers != d.told && d.blockers != d.Pods {
			permits = append(permits, d.namePods(d.blockers))
		}
	}
	return permits
}

func (r Request) namePods(text string) planner.Permit {
	permit := r.Permit(planner.NamePods)
	permit.Pods = text
	return permit
}

func (d *need) trouble() error {
	switch {
	case d.failures.attempts >= lasting:
		return d.failures.cause
	case d.rounds.cause != nil && d.Overdue:
		return fmt.Errorf("%w: %s", ErrDrainOverdue, cmp.Or(d.blockers, d.rounds.cause.Error()))
	default:
		return nil
	}
}

// WithPermits returns the action's touch, with the permits that the node's pods allow.
func (a Action) WithPermits(survey func(Request) (Survey, error)) (touch planner.Touch, err error) {
	touch = a.Touch
	for _, r := range a.Requests {
		var found Survey
		if r.DependsOnPods() {
			if found, err = survey(r); err != nil {
				return touch, err
			}
		}
		issue := func(kind planner.PermitKind) { touch.Permits = append(touch.Permits, r.Permit(kind)) }
		switch {
		case found.Obstacle == nil:
			issue(r.Kind)
		case r.Yields:
			return touch, fmt.Errorf(
				"%s comes back once it would evict no pod that has a disruption budget; drain the node with kubectl",
				r.Text())
		case r.Kind == planner.Give:
			issue(planner.Drain)
		}
		if found.StaysClosed || r.StaysClosed {
			issue(planner.KeepClosed)
		}
		if r.Kind == planner.CallDrained && found.Obstacle == nil {
			touch.Permits = slices.Insert(touch.Permits, 0, r.namePods(found.Staying))
		}
	}
	return touch, nil
}

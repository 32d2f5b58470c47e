package schedule

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// A drain takes one turn to start and one to end. In between, the node's pods are evicted.
// Where survey.go finds that none has to go first, the first turn gives the NoExecute.

const (
	// A node's pods are evicted again and again, with a pause that grows from one of these to the other.
	firstEviction = 250 * time.Millisecond
	lastEviction  = 3 * time.Second
)

// ErrDrainOverdue is the cause of the trouble with a node whose drain has passed its timeout.
var ErrDrainOverdue = errors.New("its drain has passed the timeout, and goes on")

// drain is the state of one that is under way.
type drain struct {
	Drain
	wait planner.Wait
	// eviction holds why it is not over, and empty is whether the last round found that it is.
	eviction backoff
	empty    bool
}

// drains holds those of one node. Each goes on by itself.
type drains []*drain

// planned returns the drains that a new plan of the node has, with what is known of each.
func (all drains) planned(p *policy.Policy, plan planner.Plan) (now drains) {
	for _, c := range plan.Limited {
		i := slices.IndexFunc(plan.Waits, func(w planner.Wait) bool { return w.Phase == planner.Draining && w.Rule == c.By.Name })
		if i < 0 || !c.Drains || !NeedsTurn(c) {
			continue
		}
		d := all.of(c)
		if d == nil || !d.Since.Equal(plan.Waits[i].Since) {
			d = &drain{}
		}
		d.Change, d.Rule = c, p.Rules.Named(c.By.Name)
		d.wait, d.Since = plan.Waits[i], plan.Waits[i].Since
		now = append(now, d)
	}
	return now
}

// of returns the drain that is under way for a change, or nil.
func (all drains) of(c planner.Change) *drain {
	for _, d := range all {
		if d.Change.By == c.By && idOf(d.Change) == idOf(c) {
			return d
		}
	}
	return nil
}

// isInterim reports whether a change is the NoSchedule of a drain, which is only a step on the way.
func isInterim(c planner.Change) bool { return c.Drains && !NeedsTurn(c) }

// nextToEvict returns the drain whose round of evictions comes first among these changes, or nil. A run that must end leaves out the overdue ones.
func (all drains) nextToEvict(free []planner.Change, mustEnd bool) (next *drain) {
	for _, c := range free {
		d := all.of(c)
		if d == nil || d.wait.Forced || d.empty {
			continue
		}
		leftToLeader := mustEnd && d.trouble() != nil
		isFirst := next == nil || d.eviction.until.Before(next.eviction.until)
		if isFirst && !leftToLeader {
			next = d
		}
	}
	return next
}

// evicted notes a round of evictions. err is why the node is not empty yet.
func (d *drain) evicted(now time.Time, s Survey, err error) {
	d.eviction, d.empty = d.eviction.next(now, firstEviction, lastEviction, err), err == nil
	d.Drain = d.after(s, now)
}

// inTurn says whether a change can be made in a turn now. If so, and only if the node then proves empty, it returns its drain too.
func (all drains) inTurn(p *policy.Policy, c planner.Change, limited []planner.Change) (possible bool, onceEmpty *Drain) {
	if c.Yields {
		return true, &Drain{Change: c}
	}
	d := all.of(c)
	forced := d != nil && d.wait.Forced
	if !c.Drains || forced {
		return true, nil
	}
	stillOpen := slices.ContainsFunc(limited, func(other planner.Change) bool {
		return isInterim(other) && other.By == c.By && other.Taint.Key == c.Taint.Key
	})
	if d == nil {
		return !stillOpen, &Drain{Change: c, Rule: p.Rules.Named(c.By.Name)}
	}
	return d.empty && !stillOpen, new(d.Drain)
}

func (d *drain) trouble() error {
	if d.eviction.cause == nil || !d.wait.Overdue {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrDrainOverdue, d.eviction.cause)
}

// Surveyed returns the touch for a turn. Where pods must go first, it starts a drain in place of giving the NoExecute.
func (a Action) Surveyed(survey func(Drain) (Survey, error)) (planner.Touch, error) {
	touch := a.Touch
	touch.Grant = slices.Clone(touch.Grant)
	for _, d := range a.OnceEmpty {
		found, err := survey(d)
		if err != nil {
			return touch, err
		}
		if !found.Occupied {
			touch.Emptied = append(touch.Emptied, d.Change.Taint)
		}
		i := slices.Index(touch.Grant, d.Change)
		if i < 0 { // The node has the taint already.
			continue
		}
		if found.Obstacle != nil && d.Change.Yields {
			return touch, fmt.Errorf("%s comes back once it would evict no pod that has a disruption budget; drain the node with kubectl", d.Change.Text())
		}
		if found.StaysClosed || d.StaysClosed {
			touch.KeepClosed = append(touch.KeepClosed, d.Change.Taint)
		}
		if found.Obstacle != nil {
			touch.Drain = append(touch.Drain, d.Change.Taint)
			touch.Grant[i].Taint.Effect = corev1.TaintEffectNoSchedule
		}
	}
	return touch, nil
}

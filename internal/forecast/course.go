package forecast

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// This file stands in for backfill: it carries out what the scheduler
// asks for, with the planner in place of the cluster.

// course is a node that is still changing.
type course struct {
	*Outcome
	node *corev1.Node
	// first is its plan now, until the scheduler has that. taints and labels are those that it began with.
	first  *planner.Plan
	taints []corev1.Taint
	labels map[string]string
	// needs is from its last plan, and placedIn names the rules in which it has a place now.
	needs    []planner.Need
	placedIn []policy.Clause
	// idle is whether backfill has nothing to do for it before recheck, or ever if that is zero.
	idle    bool
	recheck time.Time
	// steps holds every change so far, and after how long each took. paced holds what waits only for a turn.
	steps   []planner.Change
	after   []time.Duration
	paced   []planner.Status
	touches int
}

// speaksForItself reports whether a plan still describes its node once it is carried out: it needs no permit, and can
// make no room under a limit. Such a plan is carried out at once, which spares planning the node twice more.
func speaksForItself(plan planner.Plan) bool {
	return len(plan.Needs) == 0 && !slices.ContainsFunc(plan.Counts, func(c planner.Count) bool {
		return c.As == planner.Unavailable || plan.Write && c.As == planner.Tainting
	})
}

// advance is backfill's loop.
func (f *Forecast) advance(ctx context.Context, until time.Duration) {
	for ctx.Err() == nil {
		for _, name := range f.scheduler.Expired(f.world.Now) {
			if ctx.Err() == nil {
				f.plan(f.courses[name])
			}
		}
		actions, wake := f.scheduler.Next(f.world.Now)
		for _, action := range actions {
			if ctx.Err() == nil {
				f.do(action)
			}
		}
		switch {
		case len(actions) > 0:
		case wake.IsZero() || wake.Sub(f.start) > until:
			return
		default:
			f.world.Now = wake
		}
	}
}

func (f *Forecast) plan(c *course) {
	plan := f.scheduler.Plan(f.world, c.node, true)
	c.take(plan)
	f.follow(c, plan)
	f.leaveIfIdle(c)
}

func (f *Forecast) leaveIfIdle(c *course) {
	if c.idle {
		f.scheduler.Leave(f.world.Now, c.Name, c.recheck)
	}
}

// follow takes a node on from a plan for as far as it can go without backfill.
func (f *Forecast) follow(c *course, plan planner.Plan) {
	c.needs, c.idle = plan.Needs, speaksForItself(plan) && c.touches < maxTouches
	if !c.idle {
		return
	}
	c.carryOut(plan, f.world.Now.Sub(f.start))
	// A node that no limit concerns need not keep pace with the others, which spares holding all of them in memory.
	for then := f.world; !plan.Recheck.IsZero() && plan.Recheck.Sub(f.start) <= f.length &&
		f.isUnlimited(plan) && c.touches < maxTouches; {
		then.Now = plan.Recheck
		next := planner.PlanNode(f.policy, then, c.node)
		if !f.isUnlimited(next) {
			break
		}
		plan = next
		c.take(plan)
		c.carryOut(plan, then.Now.Sub(f.start))
	}
	c.recheck = plan.Recheck
}

// isUnlimited reports whether a plan needs no permit, and counts for
// nothing that another node's permit could depend on.
func (f *Forecast) isUnlimited(plan planner.Plan) bool {
	return len(plan.Needs) == 0 && !slices.ContainsFunc(plan.Counts, func(c planner.Count) bool {
		rule := f.policy.Rules.Named(c.Rule.Name)
		return c.As != planner.InScope && c.As != planner.Matched || rule != nil && rule.Places != nil
	})
}

func (c *course) carryOut(plan planner.Plan, after time.Duration) {
	c.touches++
	if plan.Write {
		c.node = plan.Node()
	}
	for _, change := range plan.Changes {
		c.steps, c.after = append(c.steps, change), append(c.after, after)
	}
}

var errStuck = errors.New("a touch does not do what is due")

func (f *Forecast) do(action schedule.Action) {
	c, now, result := f.courses[action.Node], f.world.Now, schedule.Result{Action: action}
	if action.Round {
		f.scheduler.Finished(now, result)
		f.plan(c)
		return
	}
	// No pod is in the way.
	touch, _ := action.WithPermits(func(schedule.Request) (schedule.Survey, error) { return schedule.Survey{}, nil })
	plan := planner.PlanTouch(f.policy, f.world, c.node, touch)
	c.carryOut(plan, now.Sub(f.start))
	for _, r := range action.Requests {
		c.Permitted = append(c.Permitted, r.Need)
		for _, rival := range c.needs { // With pods in the way, another rule might give the taint first.
			if rival.By != r.By && rival.Kind == r.Kind && rival.Taint == r.Taint && f.scheduler.Admits(rival) {
				c.Permitted = append(c.Permitted, rival)
			}
		}
	}
	if plan.Unused || c.touches > maxTouches {
		result.Err = errStuck
	}
	if action.Turn == schedule.EvictionTurn {
		result.NextTurn = now.Add(f.policy.EvictionInterval)
	}
	f.scheduler.Finished(now, result)
	if allMet := len(action.Requests) == len(c.needs); !allMet || !speaksForItself(plan) {
		f.plan(c)
		return
	}
	c.needs = nil
	c.take(plan)
	f.scheduler.Recount(c.Name, plan)
	f.scheduler.Leave(now, c.Name, plan.Recheck)
}

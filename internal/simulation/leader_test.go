package simulation

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// leader is backfill: the real scheduler, and as little round it as stands in for the calls to the cluster.
type leader struct {
	c         *cluster
	scheduler *schedule.Scheduler
	// nextTurn is what the scheduler was last told, under the policy that it has now.
	nextTurn time.Time
}

func newLeader(c *cluster) *leader {
	return &leader{c: c, scheduler: schedule.New(schedule.Options{Concurrency: 2})}
}

func (l *leader) planAll() {
	l.nextTurn = time.Time{}
	if l.c.down {
		l.scheduler = newLeader(l.c).scheduler // Its memory goes with it.
		return
	}
	all := slices.Sorted(maps.Keys(l.c.nodes))
	l.scheduler.Restart(l.c.now, l.c.policy, all)
	for _, name := range all {
		l.changed(name)
	}
}

func (l *leader) changed(name string) {
	switch node := l.c.nodes[name]; {
	case l.c.down:
	case node == nil:
		l.scheduler.Gone(l.c.now, name)
	default:
		l.scheduler.Plan(l.c.world(), node, true)
	}
}

// idle reports whether it is running, and has seen and done everything.
func (l *leader) idle() bool {
	hindered := l.c.down || l.c.stale != "" || l.c.policy.Paused
	return !hindered && l.scheduler.Progress(l.c.now).Waiting == 0
}

// work does all that is due now, and returns when there may be more.
func (l *leader) work() time.Time {
	for range 100 {
		for _, name := range l.scheduler.Expired(l.c.now) {
			l.changed(name)
		}
		actions, wake := l.scheduler.Next(l.c.now)
		if len(actions) == 0 && (wake.IsZero() || wake.After(l.c.now)) {
			return wake
		}
		for _, action := range actions {
			result := l.do(action)
			if action.IsTurn() {
				l.c.model.demand(!l.c.now.Before(l.nextTurn), 5, "the scheduler asked for a turn too soon")
				l.nextTurn = result.NextTurn
			}
			l.scheduler.Finished(l.c.now, result)
			l.changed(action.Node)
		}
	}
	l.c.t.Fatal("the scheduler spins")
	return time.Time{}
}

func (l *leader) do(action schedule.Action) schedule.Result {
	c, result := l.c, schedule.Result{Action: action}
	if action.Evict != nil {
		result.Survey, result.Err = l.evict(action)
		return result
	}
	if next := c.lastTurn.Add(c.policy.EvictionInterval); action.IsTurn() && c.now.Before(next) {
		result.NextTurn = next
		return result
	}
	touch, err := action.Surveyed(func(d schedule.Drain) (schedule.Survey, error) { return l.survey(action.Node, d), nil })
	if err != nil {
		result.Err = err
		return result
	}
	old := c.nodes[action.Node]
	plan := planner.PlanTouch(c.policy, c.world(), old, touch)
	if !plan.Write {
		return result
	}
	key, value := planner.TouchAnnotation(c.policy, touch)
	refusal := c.write("backfill", action.Node, "", func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value) })
	result.Changes = plan.Changes
	if refusal != "" || planner.PlanTouch(c.policy, c.world(), c.nodes[action.Node], touch).Write {
		require.NotEmpty(c.t, c.stale, "a touch did not do what was planned")
		result.Err = errors.New("the webhook did not do what is due")
	}
	if action.Place != nil && !planner.HasPlace(action.Place.Rule, c.nodes[action.Node]) {
		result.Err = errors.New("the webhook did not give it a place")
	}
	if action.IsTurn() && planner.Distinguishes(c.policy, old, c.nodes[action.Node]) {
		c.lastTurn, result.NextTurn = c.now, c.now.Add(c.policy.EvictionInterval)
	}
	return result
}

func (l *leader) survey(node string, d schedule.Drain) schedule.Survey {
	return d.Survey(schedule.Site{Node: l.c.nodes[node], Pods: l.c.machines[node].pods, Budgeted: budgeted}, l.c.now)
}

// evict is the Eviction API.
func (l *leader) evict(action schedule.Action) (schedule.Survey, error) {
	found, m := l.survey(action.Node, *action.Evict), l.c.machines[action.Node]
	for _, pod := range found.Evict {
		l.c.model.evicting(l.c.nodes[action.Node])
		if !l.c.budgetSpent || !budgeted(pod) {
			m.pods = slices.DeleteFunc(slices.Clone(m.pods), func(other *corev1.Pod) bool { return other == pod })
		}
	}
	return found, found.Obstacle
}

func budgeted(pod *corev1.Pod) bool { return pod.Namespace == "budgeted" }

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
	if len(action.Evict) > 0 {
		result.Err = l.evict(action)
		return result
	}
	if next := c.lastTurn.Add(c.policy.EvictionInterval); action.IsTurn() && c.now.Before(next) {
		result.NextTurn = next
		return result
	}
	touch := action.Touch
	if len(l.doomed(action.Node, action.OnceEmpty)) > 0 {
		touch = action.StartingDrains()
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
	if action.IsTurn() && planner.Distinguishes(c.policy, old, c.nodes[action.Node]) {
		c.lastTurn, result.NextTurn = c.now, c.now.Add(c.policy.EvictionInterval)
	}
	return result
}

func (l *leader) doomed(node string, by []corev1.Taint) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(l.c.machines[node].pods), func(pod *corev1.Pod) bool { return !schedule.Doomed(pod, by, l.c.now) })
}

func (l *leader) evict(action schedule.Action) error {
	doomed, m := l.doomed(action.Node, action.Evict), l.c.machines[action.Node]
	for _, pod := range doomed {
		l.c.model.evicting(l.c.nodes[action.Node])
		if !l.c.budgetSpent {
			m.pods = slices.DeleteFunc(m.pods, func(other *corev1.Pod) bool { return other == pod })
		}
	}
	if len(doomed) > 0 {
		return errors.New("pods are left")
	}
	return nil
}

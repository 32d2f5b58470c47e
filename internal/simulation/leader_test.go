package simulation

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// leader is backfill: the real scheduler, and as little round it as stands in for the calls to the cluster.
type leader struct {
	c         *cluster
	scheduler *schedule.Scheduler
	// nodes is its cache, and versions says how new each part of that is. A node that is gone has a version too.
	nodes    map[string]*corev1.Node
	versions map[string]int
	// pending counts the watch events and the actions that are on their way.
	pending int
	// nextTurn is what the scheduler was last told, under the policy that it has now.
	nextTurn time.Time
}

func newLeader(c *cluster) *leader {
	l := &leader{c: c, scheduler: schedule.New(schedule.Options{Concurrency: 2}), nodes: maps.Clone(c.nodes), versions: map[string]int{}}
	if c.leader != nil {
		c.leader.scheduler = nil // What it had under way is lost.
	}
	return l
}

func (l *leader) planAll() {
	l.nextTurn = time.Time{}
	if l.c.down {
		l.scheduler = schedule.New(l.scheduler.Options) // Its memory goes with it.
		return
	}
	all := slices.Sorted(maps.Keys(l.nodes))
	l.scheduler.Restart(l.c.now, l.c.policy, all)
	for _, name := range all {
		l.plan(name)
	}
}

func (l *leader) later(d time.Duration, do func()) {
	l.pending++
	l.c.after(d, func() {
		l.pending--
		do()
	})
}

// watch brings the cache a node as it is stored now.
func (l *leader) watch(name string) {
	node, version := l.c.nodes[name], l.c.version
	l.later(l.c.lag, func() { l.learn(name, node, version) })
}

func (l *leader) learn(name string, node *corev1.Node, version int) {
	if version <= l.versions[name] {
		return
	}
	l.nodes[name], l.versions[name] = node, version
	if node == nil {
		delete(l.nodes, name)
	}
	l.plan(name)
}

func (l *leader) plan(name string) {
	switch node := l.nodes[name]; {
	case l.c.down || l.scheduler == nil:
	case node == nil:
		l.scheduler.Gone(l.c.now, name)
	default:
		l.scheduler.Plan(l.c.world(), node, true)
	}
}

// idle reports whether it is running, and has seen and done everything.
func (l *leader) idle() bool {
	hindered := l.c.down || l.c.stale != "" || l.c.policy.Paused
	return !hindered && l.pending == 0 && l.scheduler.Progress(l.c.now).Waiting == 0
}

// work starts all that is due now, and returns when there may be more.
func (l *leader) work() time.Time {
	for range 100 {
		for _, name := range l.scheduler.Expired(l.c.now) {
			l.plan(name)
		}
		actions, wake := l.scheduler.Next(l.c.now)
		if len(actions) == 0 && (wake.IsZero() || wake.After(l.c.now)) {
			return wake
		}
		for _, action := range actions {
			l.start(action)
		}
	}
	l.c.t.Fatal("the scheduler spins")
	return time.Time{}
}

func (l *leader) start(action schedule.Action) {
	scheduler, p := l.scheduler, l.c.policy
	l.c.model.demand(action.Turn != schedule.EvictionTurn || !l.c.now.Before(l.nextTurn), 5, "the scheduler asked for a turn too soon")
	l.later(l.c.latency, func() {
		if l.scheduler != scheduler {
			return
		}
		result := schedule.Result{Action: action}
		if p == l.c.policy && l.nodes[action.Node] != nil {
			result = l.do(action)
		}
		if action.Turn == schedule.EvictionTurn {
			l.nextTurn = result.NextTurn
		}
		l.scheduler.Finished(l.c.now, result)
		l.plan(action.Node)
	})
}

func (l *leader) do(action schedule.Action) schedule.Result {
	c, result, paced := l.c, schedule.Result{Action: action}, action.Turn == schedule.EvictionTurn
	if action.Round {
		result.Survey = l.round(action.Node, action.Requests[0])
		result.Err = result.Survey.Obstacle
		return result
	}
	if next := c.lastTurn.Add(c.policy.EvictionInterval); paced && c.now.Before(next) {
		result.NextTurn = next
		return result
	}
	touch, err := action.WithPermits(func(r schedule.Request) (schedule.Survey, error) { return l.survey(action.Node, r), nil })
	if err != nil {
		result.Err = err
		return result
	}
	old := l.nodes[action.Node]
	plan := planner.PlanTouch(c.policy, c.world(), old, touch)
	if !plan.Write && !plan.Unused {
		return result
	}
	key, value := planner.TouchAnnotation(c.policy, touch)
	refusal := c.write("backfill", action.Node, "", func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value) })
	l.learn(action.Node, c.nodes[action.Node], c.version)
	result.Changes = plan.Changes
	if left := planner.PlanTouch(c.policy, c.world(), c.nodes[action.Node], touch); refusal != "" || left.Write || left.Unused {
		require.NotEmpty(c.t, c.stale, "a touch did not do what was planned")
		result.Err = errors.New("the webhook did not do what is due")
	}
	if paced && planner.Distinguishes(c.policy, old, c.nodes[action.Node]) {
		c.lastTurn, result.NextTurn = c.now, c.now.Add(c.policy.EvictionInterval)
	}
	return result
}

func (l *leader) survey(node string, r schedule.Request) schedule.Survey {
	return r.Survey(schedule.Site{Node: l.c.nodes[node], Pods: l.c.machines[node].pods, Budgets: l.c.budgets, Refused: l.c.refusesToEvict}, l.c.now)
}

func (l *leader) round(node string, r schedule.Request) schedule.Survey {
	found, m := l.survey(node, r), l.c.machines[node]
	for _, pod := range found.Evict {
		if !r.StandsIn(planner.PlanNode(l.c.policy, l.c.world(), l.nodes[node])) {
			break
		}
		l.c.model.evicting(l.c.nodes[node])
		if !l.c.refusesToEvict(pod) {
			m.pods = slices.DeleteFunc(slices.Clone(m.pods), func(other *corev1.Pod) bool { return other == pod })
		}
	}
	return found
}

// Package forecast says what will become of a cluster under a policy. It runs the real planner and the real
// scheduler forward on a clock of its own, until nothing is left to wait for.
//
// It supposes that any pause ends, that the nodes' labels and conditions stay as they are, and that pods leave when asked.
package forecast

import (
	"context"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	// Moment is long enough for backfill to do all that is neither paced nor waited for.
	Moment = 500 * time.Millisecond
	// Forever is how far to look for a cluster's end.
	Forever = time.Duration(math.MaxInt64)
	// maxTouches is far more than any node takes. Past it, the node is given up.
	maxTouches = 100
)

// Forecast is the course of a cluster.
type Forecast struct {
	// Outcomes has one for each node, in the order of their names.
	Outcomes []*Outcome
	Rolls    []Roll

	policy    *policy.Policy
	world     planner.World
	start     time.Time
	length    time.Duration
	scheduler *schedule.Scheduler
	// courses holds the nodes that have yet to come to their end.
	courses map[string]*course
}

// Start plans each node as it is now. The forecast is for a length of time and a Moment more.
// If the nodes are only some of a cluster, others says how many more that has.
func Start(p *policy.Policy, world planner.World, length time.Duration, nodes iter.Seq[*corev1.Node], others int) *Forecast {
	f := empty(p, world, length, others)
	for node := range nodes {
		f.add(node)
	}
	for _, c := range f.courses {
		c.Statuses = f.scheduler.Statuses(c.Statuses, c.needs)
	}
	return f
}

func empty(p *policy.Policy, world planner.World, length time.Duration, others int) *Forecast {
	f := &Forecast{
		policy: p.Resume(), world: world, start: world.Now, length: max(length, length+Moment), courses: map[string]*course{},
		scheduler: schedule.New(schedule.Options{Concurrency: math.MaxInt, MaxAttempts: 1, Others: others}),
	}
	f.scheduler.Restart(world.Now, f.policy, nil)
	return f
}

func (f *Forecast) add(node *corev1.Node) *course {
	plan := f.scheduler.Plan(f.world, node, true)
	o := &Outcome{Name: node.Name, New: plan.New, Write: plan.Write, Statuses: plan.Statuses, Overlaps: plan.Overlaps, Limited: len(plan.Needs) > 0}
	o.take(plan)
	o.Protection[0] = o.Protection[1]
	f.Outcomes = append(f.Outcomes, o)
	c := &course{Outcome: o, node: node, taints: node.Spec.Taints, labels: node.Labels}
	for _, count := range plan.Counts {
		if count.As == planner.Placed {
			c.placedIn = append(c.placedIn, count.Rule)
		}
	}
	if ended := f.follow(c, plan); ended {
		f.conclude(c)
	} else {
		f.courses[node.Name] = c
	}
	return c
}

// Summary counts the nodes as they are now. It cannot be called after Run.
func (f *Forecast) Summary() schedule.Summary { return f.scheduler.Summary() }

// Run goes on to the end of the forecast, or until ctx ends. It is called once, and returns the same Forecast.
func (f *Forecast) Run(ctx context.Context) *Forecast {
	f.advance(ctx, Moment)
	for _, c := range f.courses {
		c.paced = slices.DeleteFunc(f.scheduler.Statuses(nil, c.needs), func(s planner.Status) bool { return s.State != planner.Due })
	}
	f.listRolls()
	f.advance(ctx, f.length)
	for _, c := range f.courses {
		f.conclude(c)
	}
	f.courses, f.scheduler = nil, nil
	return f
}

// Of returns a node's Outcome, which is empty if the Forecast has none.
func (f *Forecast) Of(name string) *Outcome {
	i, found := slices.BinarySearchFunc(f.Outcomes, name, func(o *Outcome, name string) int { return strings.Compare(o.Name, name) })
	if !found {
		return &Outcome{Name: name}
	}
	return f.Outcomes[i]
}

// One returns what becomes of a node within a length of time, in a cluster that has no other.
func One(ctx context.Context, p *policy.Policy, world planner.World, node *corev1.Node, length time.Duration) *Outcome {
	return Start(p, world, length, slices.Values([]*corev1.Node{node}), 0).Run(ctx).Outcomes[0]
}

// After returns a node as it is stored after a length of time, in a cluster that has no other.
func After(ctx context.Context, p *policy.Policy, world planner.World, node *corev1.Node, length time.Duration) *corev1.Node {
	f := empty(p, world, length, 0)
	c := f.add(node)
	f.Run(ctx)
	return c.node
}

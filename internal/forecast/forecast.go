// Package forecast says what will become of a cluster under a policy. It runs the real planner and the real
// scheduler forward on a clock of its own, until nothing is left to wait for.
//
// It supposes that any pause ends, that the nodes' labels and conditions
// stay as they are, and that pods leave when asked.
package forecast

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/parallel"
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
	// batch is how many nodes are planned side by side, and so how many plans are held.
	batch = 128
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
	// ends, unless it is nil, gathers each node as it is at its end.
	ends map[string]*corev1.Node
}

// Start plans each node as it is now, until ctx ends. The forecast is for a length of time and a Moment more.
// If the nodes are only some of a cluster, others says how many more that has.
func Start(
	ctx context.Context, p *policy.Policy, world planner.World, length time.Duration, nodes Nodes, others int,
) *Forecast {
	return empty(p, world, length, others).take(ctx, nodes)
}

func (f *Forecast) take(ctx context.Context, nodes Nodes) *Forecast {
	for names := range slices.Chunk(nodes.Names(), batch) {
		begun := parallel.Map(names, func(name string) *course {
			if ctx.Err() != nil {
				return nil
			}
			return f.begin(nodes.Get(name, f.policy))
		})
		for _, c := range slices.DeleteFunc(begun, func(c *course) bool { return c == nil }) {
			f.join(c)
		}
	}
	for _, c := range f.courses {
		c.Statuses = f.scheduler.Statuses(c.Statuses, c.needs)
	}
	return f
}

func empty(p *policy.Policy, world planner.World, length time.Duration, others int) *Forecast {
	f := &Forecast{
		policy: p.Resume(), world: world, start: world.Now,
		length: max(length, length+Moment), courses: map[string]*course{},
		scheduler: schedule.New(schedule.Options{Concurrency: math.MaxInt, MaxAttempts: 1, Others: others}),
	}
	f.scheduler.Restart(world.Now, f.policy, nil)
	return f
}

// begin takes a node, unless it has gone, as far as it can go by itself. It changes nothing that nodes share.
func (f *Forecast) begin(node *corev1.Node) *course {
	if node == nil {
		return nil
	}
	plan := planner.PlanNode(f.policy, f.world, node)
	o := &Outcome{
		Name: node.Name, New: plan.New, Write: plan.Write, Statuses: plan.Statuses,
		Overlaps: plan.Overlaps, Limited: len(plan.Needs) > 0,
	}
	o.take(plan)
	o.Protection[0] = o.Protection[1]
	c := &course{Outcome: o, node: node, first: &plan, taints: node.Spec.Taints, labels: node.Labels}
	for _, count := range plan.Counts {
		if count.As == planner.Placed {
			c.placedIn = append(c.placedIn, count.Rule)
		}
	}
	f.follow(c, plan)
	return c
}

// join counts a node with the others, and keeps its course if that has yet to end.
func (f *Forecast) join(c *course) {
	f.Outcomes = append(f.Outcomes, c.Outcome)
	if c.idle && c.recheck.IsZero() {
		f.scheduler.Recount(c.Name, *c.first)
		f.conclude(c)
		return
	}
	f.scheduler.Take(f.world.Now, c.node, *c.first)
	f.courses[c.Name], c.first = c, nil
	f.leaveIfIdle(c)
}

// Summary counts the nodes as they are now. It cannot be called after Run.
func (f *Forecast) Summary() schedule.Summary { return f.scheduler.Summary() }

// Run goes on to the end of the forecast, or until ctx ends. It is called once, and returns the same Forecast.
func (f *Forecast) Run(ctx context.Context) *Forecast {
	f.advance(ctx, Moment)
	for _, c := range f.courses {
		c.paced = slices.DeleteFunc(f.scheduler.Statuses(nil, c.needs), func(s planner.Status) bool {
			return s.State != planner.Due
		})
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
	i, found := slices.BinarySearchFunc(f.Outcomes, name, func(o *Outcome, name string) int {
		return strings.Compare(o.Name, name)
	})
	if !found {
		return &Outcome{Name: name}
	}
	return f.Outcomes[i]
}

// One returns what becomes of a node within a length of time, in a cluster that has no other.
func One(ctx context.Context, p *policy.Policy, world planner.World, node *corev1.Node, length time.Duration) *Outcome {
	return alone(ctx, p, world, node, length).Outcome
}

// After returns a node as it is stored after a length of time, in a cluster that has no other.
func After(
	ctx context.Context, p *policy.Policy, world planner.World, node *corev1.Node, length time.Duration,
) *corev1.Node {
	return alone(ctx, p, world, node, length).node
}

func alone(
	ctx context.Context, p *policy.Policy, world planner.World, node *corev1.Node, length time.Duration,
) *course {
	f := empty(p, world, length, 0)
	c := f.begin(node)
	f.join(c)
	c.Statuses = f.scheduler.Statuses(c.Statuses, c.needs)
	f.Run(ctx)
	return c
}

// Roll is what a rule with maxUnavailable has before it.
type Roll struct {
	Rule           string `json:"rule"`
	MaxUnavailable int    `json:"maxUnavailable"`
	// InProgress names the nodes that have a place, Next those that get one now, and Queued the rest in their order.
	InProgress []string `json:"inProgress"`
	Next       []string `json:"next"`
	Queued     []string `json:"queued"`
}

func (f *Forecast) listRolls() {
	for _, r := range f.policy.WithPlaces {
		if r.Warn {
			continue
		}
		rule, roll := r.Clause, Roll{Rule: r.Clause.Name, InProgress: []string{}, Next: []string{}}
		roll.MaxUnavailable, roll.Queued = f.scheduler.Queued(r)
		for _, o := range f.Outcomes {
			switch c := f.courses[o.Name]; {
			case c == nil:
			case slices.Contains(c.placedIn, rule):
				roll.InProgress = append(roll.InProgress, o.Name)
			case slices.ContainsFunc(o.Permitted,
				func(n planner.Need) bool { return n.Kind == planner.Place && n.By == rule }):
				roll.Next = append(roll.Next, o.Name)
			}
		}
		f.Rolls = append(f.Rolls, roll)
	}
}

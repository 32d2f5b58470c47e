// Package backfill brings existing nodes in line with the policy. It never
// writes a taint: it touches a node, and the mutating webhook does the work.
//
// One goroutine plans and surveys. Workers touch the nodes that have ordinary
// work due, and one more goroutine paces the touches that bring NoExecute.
package backfill

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/metrics"
	"github.com/taintkeeper/taintkeeper/internal/nodecache"
	"github.com/taintkeeper/taintkeeper/internal/survey"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// DefaultConcurrency is how many touches are in flight unless told otherwise.
	DefaultConcurrency = 8
	// Changes gather between rounds, since each surveys the whole cluster. Within
	// these bounds the pause keeps that to a fiftieth of a core.
	roundPause   = 50 * time.Millisecond
	longestPause = 500 * time.Millisecond

	firstRetry = 50 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// Options says what to backfill, and whom to tell.
type Options struct {
	Cluster kube.Cluster
	Nodes   *nodecache.Cache
	Policy  func() *policy.Policy
	Sources policy.Sources
	Log     *slog.Logger

	// Concurrency is how many touches are in flight. With 0 nothing is written.
	Concurrency int
	// QPS, if not 0, limits the touches a second.
	QPS float64
	// Selector, if set, limits the nodes that are touched. Holds still count all nodes.
	Selector labels.Selector

	// Surveyed, if set, is told the state of the cluster after each round.
	Surveyed func(*survey.Survey)
	// Warned, if set, is told when what Warn rules would do to a node has changed.
	Warned func(p *policy.Policy, node string, findings []policy.Change)
}

// Backfill is one run, continuous or not.
type Backfill struct {
	Options
	toucher *toucher
	queue   workqueue.TypedRateLimitingInterface[string]
	wake    kube.Signal
	evict   kube.Signal
	// maxAttempts is how often a node may fail before it is left, or 0 for no limit.
	maxAttempts int

	mu      sync.Mutex
	dirty   map[string]bool // "" stands for all nodes
	round   round
	failing map[string]*failure
	changed map[string]bool

	// These belong to the planning goroutine.
	plans    map[string]*policy.Plan
	selected map[string]bool
}

// round is the outcome of planning, for the selected nodes.
type round struct {
	survey *survey.Survey
	// A node may be in several lists. toEvict is in order.
	toWrite, toEvict, held []string
	selected               int
}

type failure struct {
	err      error
	attempts int
	next     time.Time
}

// New returns a Backfill that is ready to Run once.
func New(o Options) *Backfill {
	limit := rate.Inf
	if o.QPS > 0 {
		limit = rate.Limit(o.QPS)
	}
	return &Backfill{
		Options: o,
		toucher: &toucher{nodes: o.Cluster.CoreV1().Nodes(), limiter: rate.NewLimiter(limit, 1)},
		queue:   workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry)),
		wake:    kube.NewSignal(), evict: kube.NewSignal(),
		dirty: map[string]bool{"": true}, failing: map[string]*failure{},
		plans: map[string]*policy.Plan{}, selected: map[string]bool{},
	}
}

// Replan makes the next round plan every node, after a change of policy or of a source.
func (b *Backfill) Replan() { b.markDirty("") }

func (b *Backfill) markDirty(node string) {
	b.mu.Lock()
	b.dirty[node] = true
	b.mu.Unlock()
	b.wake.Raise()
}

// Run backfills until ctx ends.
func (b *Backfill) Run(ctx context.Context) {
	b.Nodes.OnChange(b.markDirty)
	defer b.Nodes.OnChange(func(string) {})
	var group sync.WaitGroup
	defer group.Wait()
	defer b.queue.ShutDown()
	for range b.Concurrency {
		group.Go(func() { b.work(ctx) })
	}
	if b.Concurrency > 0 {
		group.Go(func() { b.paceEvictions(ctx) })
	}
	for next := time.Duration(0); b.wake.Wait(ctx, next); {
		start := time.Now()
		next = b.planRound()
		pause := min(max(roundPause, 50*time.Since(start)), longestPause)
		kube.Sleep(ctx, pause)
		next -= pause
	}
}

func (b *Backfill) world() policy.World { return policy.World{Now: time.Now(), Sources: b.Sources} }

// planRound plans the nodes that have changed, and returns how long it is until
// a release runs out.
func (b *Backfill) planRound() time.Duration {
	p, world := b.Policy(), b.world()
	b.Nodes.Use(p)
	if !b.Nodes.Serves(p) {
		return time.Hour // The list that the cache is making will wake the loop.
	}
	b.mu.Lock()
	dirty, last := b.dirty, b.round.survey
	b.dirty = map[string]bool{}
	b.mu.Unlock()

	all := dirty[""] || last == nil || last.Policy != p
	delete(dirty, "")
	for name, plan := range b.plans {
		if all || !plan.Recheck.IsZero() && !plan.Recheck.After(world.Now) {
			dirty[name] = true
		}
	}
	if all {
		for _, name := range b.Nodes.Names() {
			dirty[name] = true
		}
	}
	for name := range dirty {
		b.planNode(p, world, name, last == nil || last.Policy != p)
	}

	r, next := b.summarize(p, world.Now)
	b.mu.Lock()
	b.round = r
	b.mu.Unlock()
	b.evict.Raise()
	if b.Surveyed != nil {
		b.Surveyed(r.survey)
	}
	return next
}

func (b *Backfill) planNode(p *policy.Policy, world policy.World, name string, newPolicy bool) {
	node := b.Nodes.Get(name, p)
	if node == nil {
		delete(b.plans, name)
		delete(b.selected, name)
		b.succeeded(name)
		return
	}
	plan, previous := p.Plan(world, node), b.plans[name]
	metrics.Plans.Inc()
	plan.Overlaps = nil // Only plan reports them, and they are not small.
	b.plans[name] = &plan
	b.selected[name] = b.Selector == nil || b.Selector.Matches(labels.Set(node.Labels))

	if b.Warned != nil && len(plan.Findings) > 0 && (previous == nil || !slices.Equal(previous.Findings, plan.Findings)) {
		b.Warned(p, name, plan.Findings)
	}
	switch {
	case !plan.Write && (len(plan.Evictions) == 0 || previous != nil && previous.Write):
		b.succeeded(name)
	// A failing node keeps to its backoff, or a touch that half works would loop on its own echo.
	case plan.Write && b.selected[name] && b.Concurrency > 0 && (newPolicy || b.queue.NumRequeues(name) == 0):
		b.queue.Add(name)
	}
}

func (b *Backfill) summarize(p *policy.Policy, now time.Time) (round, time.Duration) {
	r, next := round{survey: survey.New(p, b.plans)}, time.Hour
	for name, plan := range b.plans {
		if !plan.Recheck.IsZero() {
			next = min(next, plan.Recheck.Sub(now))
		}
		if !b.selected[name] {
			continue
		}
		r.selected++
		paced, held := r.survey.Split(plan.Evictions)
		if plan.Write {
			r.toWrite = append(r.toWrite, name)
		}
		if len(paced) > 0 {
			r.toEvict = append(r.toEvict, name)
		}
		if len(held) > 0 {
			r.held = append(r.held, name)
		}
	}
	slices.Sort(r.toEvict)
	return r, next
}

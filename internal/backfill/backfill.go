// Package backfill brings existing nodes in line with the policy. It never
// writes a taint: it touches a node, and the mutating webhook does the work.
//
// Package schedule decides what to do and when. This package is the thin part
// round it that plans the nodes that have changed, and calls the cluster.
package backfill

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	// DefaultConcurrency is how many touches are in flight unless told otherwise.
	DefaultConcurrency = 8
	// reportPeriod is the least time between two reports of progress.
	reportPeriod = 100 * time.Millisecond
	// reportShare keeps reports to a hundredth of the time. Each goes through all rules, and the nodes that are due.
	reportShare = 100
	// idlePeriod is the most time between two reports.
	// They also cover things, such as sources, that do not wake this loop.
	idlePeriod = 2 * time.Second
)

// Options says what to backfill, and whom to tell.
type Options struct {
	// Concurrency is how many touches are in flight. With 0 nothing is written.
	Concurrency int
	// QPS, if not 0, limits the touches a second.
	QPS float64
	// Selector, if set, limits the nodes that are touched. Holds still count all nodes.
	Selector labels.Selector
	// World, if set, stands in for the state's own.
	World func() planner.World

	// Earlier is for [schedule.Scheduler].
	Earlier map[string]schedule.Past

	// Report is told of progress, and ends the run by returning false.
	Report func(*policy.Policy, schedule.Progress) bool
	// Found, if set, is told what no webhook sees: what Warn rules would do to a
	// node, and protected taints that it has lost.
	Found func(p *policy.Policy, node *corev1.Node, what audit.Decision, changes []planner.Change)
	// Stuck, if set, is told when a wait on a node becomes blocked or overdue.
	Stuck func(node *corev1.Node, s planner.Status)
}

// run is one run of backfill. All of it but the toucher belongs to one goroutine.
type run struct {
	Options
	state     *state.State
	toucher   *toucher
	scheduler *schedule.Scheduler
	// policy is the one that every node has been planned under, or nil while some are still to be.
	policy *policy.Policy
	// memories holds the few nodes whose last plan had something to remember.
	memories map[string]memory
	// relisted is whether all nodes have been read anew since the last place was given, perhaps from before that.
	relisted bool
}

type memory struct {
	findings, lost []planner.Change
	// stuck identifies the waits that have been told of.
	stuck []string
	// places holds the keys of those in its ledger.
	places []string
}

func newRun(s *state.State, o Options, maxAttempts int) *run {
	if o.World == nil {
		o.World = s.World
	}
	scheduler := schedule.New(schedule.Options{Concurrency: o.Concurrency, MaxAttempts: maxAttempts})
	scheduler.Earlier = o.Earlier
	return &run{
		Options: o, state: s, toucher: newToucher(s, o.World, o.QPS),
		memories: map[string]memory{}, scheduler: scheduler,
	}
}

// Run backfills until ctx ends.
func Run(ctx context.Context, s *state.State, o Options) { newRun(s, o, 0).loop(ctx) }

func (r *run) loop(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	results := make(chan schedule.Result, r.Concurrency+2) // With a turn of each kind, no more can be under way.
	alarm := time.NewTimer(0)
	defer alarm.Stop()

	var reports reportTimes
	for underWay := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-alarm.C:
		case <-r.state.Changes.Signal:
		case result := <-results:
			r.scheduler.Finished(time.Now(), result)
			r.state.Changes.Add(result.Node)
			underWay--
			reports.hasResults = true
		}
		p := r.catchUp(ctx)
		if p == nil {
			continue // What made the plans out of date will wake the loop again.
		}
		actions, wake := r.scheduler.Next(time.Now())
		underWay += len(actions)
		for _, action := range actions {
			counted := r.countedFor(action)
			running.Go(func() { results <- r.toucher.do(ctx, p, action, counted) })
		}

		pause := time.Until(reports.next(underWay == 0))
		if pause <= 0 {
			start := time.Now()
			if !r.Report(p, r.scheduler.Progress(start)) {
				return
			}
			reports, pause = reportTimes{last: start, took: time.Since(start)}, idlePeriod
		}
		if !wake.IsZero() {
			pause = min(pause, time.Until(wake))
		}
		alarm.Reset(pause)
	}
}

// reportTimes spaces the reports.
type reportTimes struct {
	last time.Time
	took time.Duration
	// hasResults is whether an action has ended since the last report.
	hasResults bool
}

func (t reportTimes) next(idle bool) time.Time {
	if idle && t.hasResults { // Somebody may be waiting to hear that the work is done.
		return t.last.Add(reportPeriod)
	}
	return t.last.Add(min(max(reportPeriod, reportShare*t.took), idlePeriod/2))
}

// catchUp plans the nodes that have changed, and returns the policy that all are then planned under, or nil.
func (r *run) catchUp(ctx context.Context) *policy.Policy {
	changed, all := r.state.Changes.Take()
	p, now := r.state.Policy(), time.Now()
	if !r.state.Nodes.Serves(p) {
		r.policy = nil
		return nil
	}
	changed = append(changed, r.scheduler.Expired(now)...)
	if all || r.policy == nil || !samePolicy(r.policy, p) {
		changed, r.policy, r.relisted = r.state.Nodes.Names(), nil, true
		r.scheduler.Restart(now, p, changed)
		maps.DeleteFunc(r.memories, func(name string, _ memory) bool {
			_, exists := slices.BinarySearch(changed, name)
			return !exists
		})
	}
	for _, name := range changed {
		// With costly whens this can take long, and the next edit may be the cure.
		if ctx.Err() != nil || !samePolicy(r.state.Policy(), p) {
			r.policy = nil
			return nil
		}
		r.plan(now, p, name)
	}
	r.policy = p
	return p
}

func samePolicy(a, b *policy.Policy) bool { return a.ID == b.ID && a.Paused == b.Paused }

func (r *run) plan(now time.Time, p *policy.Policy, name string) {
	node := r.state.Nodes.Get(name, p)
	if node == nil {
		r.scheduler.Gone(now, name)
		delete(r.memories, name)
		return
	}
	was := r.memories[name]
	plan := r.scheduler.Plan(r.World(), node, r.Selector == nil || r.Selector.Matches(labels.Set(node.Labels)))
	metrics.Plans.Inc()

	is := memory{findings: plan.Findings, lost: plan.Lost, places: placesOf(p, node)}
	tell := func(what audit.Decision, told, changes []planner.Change) {
		if r.Found != nil && len(changes) > 0 && !slices.Equal(told, changes) {
			r.Found(p, node, what, changes)
		}
	}
	tell(audit.Warned, was.findings, is.findings)
	tell(audit.Lost, was.lost, is.lost)
	for _, s := range plan.Statuses {
		if !s.Blocked && !s.Overdue {
			continue
		}
		key := fmt.Sprint(s.Rule, s.CountsAs())
		is.stuck = append(is.stuck, key)
		if r.Stuck != nil && !slices.Contains(was.stuck, key) {
			r.Stuck(node, s)
		}
	}
	delete(r.memories, name)
	if len(is.findings)+len(is.lost)+len(is.stuck)+len(is.places) > 0 {
		r.memories[name] = is
	}
}

package backfill

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/survey"
)

const (
	// attemptsOnce spreads a node's tries over about 3 s.
	attemptsOnce = 7
	// unreachableAfter ends a run in which no touch gets through, which with a
	// webhook that hangs would otherwise wait out every node's every timeout.
	unreachableAfter = 10 * time.Second
)

// Summary is the state of a single run, for the selected nodes.
type Summary struct {
	Survey *survey.Survey
	Nodes  int
	// Changed nodes have been written, and Waiting ones are still to be.
	Changed, Waiting int
	Held             []string
	// Failed holds the last error of each node that has been given up on.
	Failed map[string]error
}

// Once backfills until every selected node is right, held or given up on, or
// the policy is paused. It tells progress of its state a few times a second.
func (b *Backfill) Once(ctx context.Context, progress func(Summary)) (Summary, error) {
	b.maxAttempts, b.changed = attemptsOnce, map[string]bool{}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { b.Run(ctx) })
	defer running.Wait()
	defer cancel()

	var summary Summary
	reached := time.Now()
	for kube.Sleep(ctx, 2*roundPause) {
		var settled bool
		var unreachable error
		if summary, settled, unreachable = b.summary(); summary.Survey == nil {
			continue
		}
		progress(summary)
		if unreachable == nil || b.toucher.reached.Load() {
			reached, unreachable = time.Now(), nil
		}
		if settled && (summary.Waiting == 0 || summary.Survey.Policy.Paused()) || time.Since(reached) > unreachableAfter {
			return summary, unreachable
		}
	}
	return summary, ctx.Err()
}

// summary also reports whether the last round is up to date, and an error of a
// node whose touch did not reach the webhook.
func (b *Backfill) summary() (s Summary, settled bool, unreachable error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.round
	s = Summary{Survey: r.survey, Nodes: r.selected, Changed: len(b.changed), Held: slices.Sorted(slices.Values(r.held)), Failed: map[string]error{}}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.toWrite, r.toEvict)))) {
		f := b.failing[name]
		if f != nil && errors.Is(f.err, ErrUnreachable) {
			unreachable = f.err
		}
		if b.givenUp(name) {
			s.Failed[name] = f.err
		} else {
			s.Waiting++
		}
	}
	return s, r.survey != nil && r.survey.Policy == b.Policy(), unreachable
}

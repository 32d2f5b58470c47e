package backfill

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// attemptsOnce spreads a node's tries over about 3 s.
	attemptsOnce = 7
	// unreachableAfter ends a run in which no touch gets through, which with a
	// webhook that hangs would otherwise wait out every node's every timeout.
	unreachableAfter = 10 * time.Second
)

// Outcome is the state of a single run.
type Outcome struct {
	schedule.Progress
	// Selected counts the nodes that may be touched, and Changed those that have been written.
	Selected, Changed int
}

// Once backfills until every selected node is right, held, put off by a pause or given up on.
// It tells progress of its state a few times a second, and returns no outcome if it got none.
// The state must have read the nodes.
func Once(ctx context.Context, s *state.State, o Options, progress func(Outcome)) (*Outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go s.Policies.Follow(ctx)

	var last *Outcome
	var unreachable error
	r := newRun(s, o, attemptsOnce)
	r.toucher.written = sets.New[string]()
	r.Report = func(_ *policy.Policy, now schedule.Progress) bool {
		written, since, err := r.toucher.status()
		last, unreachable = &Outcome{Progress: now, Selected: now.Nodes, Changed: written}, err
		progress(*last)
		givenUp := err != nil && time.Since(since) > unreachableAfter
		return now.Waiting > now.Paused && !givenUp
	}
	r.loop(ctx)

	if last != nil && o.Selector != nil && !o.Selector.Empty() {
		last.Selected = 0
		for _, name := range s.Nodes.Names() {
			if node := s.Nodes.Get(name, policy.None()); node != nil && o.Selector.Matches(labels.Set(node.Labels)) {
				last.Selected++
			}
		}
	}
	if last != nil && last.Waiting+len(last.Failed) == 0 {
		return last, nil
	}
	return last, cmp.Or(ctx.Err(), unreachable)
}

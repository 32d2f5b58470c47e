package backfill

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/metrics"
	"github.com/taintkeeper/taintkeeper/policy"
)

func (b *Backfill) work(ctx context.Context) {
	for {
		name, shutDown := b.queue.Get()
		if shutDown {
			return
		}
		if _, err := b.touch(ctx, b.Policy(), name, nil); err == nil || ctx.Err() != nil || !b.failed(name, err) {
			b.queue.Forget(name)
		} else {
			b.queue.AddRateLimited(name)
		}
		b.queue.Done(name)
	}
}

var errUnchanged = errors.New("the webhook did not do what is due: it may hold another policy, or another webhook undoes its work")

// outcome says whether a touch changed the node.
type outcome int

const (
	unchanged outcome = iota
	stored
	unknown
)

// touch does what is due on a node, with the given evictions, and checks the reply.
func (b *Backfill) touch(ctx context.Context, p *policy.Policy, name string, evictions []policy.Change) (outcome, error) {
	node := b.Nodes.Get(name, p)
	if node == nil || !b.Nodes.Serves(p) || !p.Plan(b.world(), node, evictions...).Write {
		return unchanged, nil
	}
	// Waiting for a turn may take long, and a pause must stop backfill at once.
	reply, err := b.toucher.touch(ctx, p, name, evictions, func() bool { return b.Policy() == p && !p.Paused() })
	if err != nil {
		metrics.Touches.WithLabelValues("failed").Inc()
		if mayHaveLanded(err) {
			return unknown, err
		}
	}
	if reply == nil {
		return unchanged, err
	}
	b.Nodes.Observe(reply)
	if p.Plan(b.world(), reply, evictions...).Write {
		metrics.Touches.WithLabelValues("failed").Inc()
		if !p.Distinguishes(node, reply) {
			return unchanged, errUnchanged
		}
		return stored, errUnchanged
	}
	metrics.Touches.WithLabelValues("done").Inc()
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.failing, name)
	if b.changed != nil {
		b.changed[name] = true
	}
	return stored, nil
}

func (b *Backfill) succeeded(name string) {
	b.queue.Forget(name)
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.failing, name)
}

// failed notes a failure, and reports whether the node is to be tried again.
func (b *Backfill) failed(name string, err error) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.failing[name]
	if f == nil {
		f = &failure{}
		b.failing[name] = f
	}
	f.err, f.attempts = err, f.attempts+1
	f.next = time.Now().Add(min(firstRetry<<min(f.attempts, 10), lastRetry))
	// The first few are routine while replicas take up a new policy.
	if f.attempts == persistentAfter {
		b.Log.Warn("cannot backfill a node; retrying", "node", name, "error", err)
		b.wake.Raise()
	}
	return !b.givenUp(name)
}

const persistentAfter = 5

func (b *Backfill) givenUp(name string) bool {
	f := b.failing[name]
	return f != nil && b.maxAttempts > 0 && f.attempts >= b.maxAttempts
}

// Problems describes, in order, the nodes that keep failing.
func (b *Backfill) Problems() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var problems []string
	for name, f := range b.failing {
		if f.attempts >= persistentAfter {
			problems = append(problems, "node "+name+" cannot be backfilled: "+f.err.Error())
		}
	}
	slices.Sort(problems)
	return problems
}

package journal

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
)

const (
	// writeGap is the least time between two writes by one replica.
	writeGap = 2 * time.Second
	// flushLimit bounds how long a replica that is ending goes on writing.
	flushLimit = 6 * time.Second
)

// Writer writes what one replica has to add. Telling it something never waits for the cluster.
type Writer struct {
	cluster kube.Cluster
	log     *slog.Logger
	news    kube.Signal

	mu      sync.Mutex
	pending Batch
}

// NewWriter returns a Writer that writes nothing until it is started.
func NewWriter(cluster kube.Cluster, log *slog.Logger) *Writer {
	return &Writer{cluster: cluster, log: log, news: kube.NewSignal()}
}

// Record offers an audit record to the journal.
func (k *Writer) Record(r audit.Record) {
	if r.DryRun || !r.Lasting() {
		return
	}
	r = r.Clipped()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pending.Records = append(k.pending.Records, r)
	if len(k.pending.Records) >= 2*(JournalSize+teamsSize) {
		k.pending.fold(spreadSize)
		k.pending.condense(JournalSize, teamsSize)
	}
	k.news.Raise()
}

// Start writes in the background. The function that it returns writes what is left, and stops.
func (k *Writer) Start() (stop func()) {
	writing, giveUp := context.WithCancel(context.Background())
	waiting, stopWaiting := context.WithCancel(writing)
	var group sync.WaitGroup
	group.Go(func() { k.run(writing, waiting) })
	return func() {
		defer giveUp()
		defer time.AfterFunc(flushLimit, giveUp).Stop()
		stopWaiting()
		group.Wait()
	}
}

// run stores one batch after another. The first may be empty, and begins the journal if there is none.
func (k *Writer) run(ctx, waiting context.Context) {
	failed := kube.LogFailures(k.log, "cannot write the journal; retrying")
	for name, batch := rand.Text()[:10], k.take(); ctx.Err() == nil; {
		written, err := k.store(ctx, name, batch)
		next := time.Now()
		if written || err != nil {
			next = next.Add(writeGap)
		}
		failed(err)
		for err == nil && !k.hasPending() {
			if !k.news.Wait(waiting, time.Hour) && !k.hasPending() {
				return
			}
		}
		kube.Sleep(ctx, time.Until(next))
		if err == nil { // A batch that failed goes again under its name, since only the reply may have been lost.
			name, batch = rand.Text()[:10], k.take()
		}
	}
}

func (k *Writer) hasPending() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.pending.Records)+len(k.pending.Spreads) > 0
}

func (k *Writer) take() Batch {
	k.mu.Lock()
	defer k.mu.Unlock()
	batch := k.pending
	k.pending = Batch{}
	return batch
}

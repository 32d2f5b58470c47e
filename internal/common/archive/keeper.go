package archive

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/policystore"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// writeGap is the least time between two writes by one replica.
	writeGap = 2 * time.Second
	// flushLimit bounds how long a replica that is ending goes on writing.
	flushLimit = 6 * time.Second
)

// Keeper writes what one replica has to add. Telling it something never waits for the cluster.
type Keeper struct {
	cluster kube.Cluster
	log     *slog.Logger
	news    kube.Signal

	mu      sync.Mutex
	pending Batch
	// sightings is in order, and ends with the policy in force. The first written of them are stored.
	sightings []sighting
	written   int
	authors   Authors

	// batch is being written, under the name batchID. Only the writing goroutine uses them.
	batch   *Batch
	batchID string
}

// NewKeeper returns a Keeper that writes nothing until it is started.
func NewKeeper(cluster kube.Cluster, log *slog.Logger) *Keeper {
	// The first batch is empty, and begins the journal if there is none.
	return &Keeper{cluster: cluster, log: log, news: kube.NewSignal(), batch: &Batch{}, batchID: newBatchID()}
}

func newBatchID() string {
	return rand.Text()[:10]
}

// Record offers an audit record to the journal.
func (k *Keeper) Record(r audit.Record) {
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
	if r.Team == "" {
		k.authors.Admit(r)
	}
	k.news.Raise()
}

// Stored is to be told of each version of the policy ConfigMap, before that comes into force.
func (k *Keeper) Stored(configMap *corev1.ConfigMap) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.authors.See(configMap)
}

// InForce offers the policy in force to the history.
func (k *Keeper) InForce(v policystore.Version) {
	s := sighting{Entry{Hash: policy.Hash(v.Files), Time: time.Now().UTC(), Revision: v.Revision}, v.Files}
	k.mu.Lock()
	defer k.mu.Unlock()
	unchanged := len(k.sightings) > 0 && k.sightings[len(k.sightings)-1].Hash == s.Hash
	if unchanged || v.Files == nil {
		return
	}
	s.Entry = k.authors.Sign(s.Entry)
	s.Time = s.Time.Truncate(time.Second)
	k.sightings = append(k.sightings, s)
	if len(k.sightings) > HistorySize {
		k.sightings, k.written = slices.Delete(k.sightings, 0, 1), max(k.written-1, 0)
	}
	k.news.Raise()
}

// Start writes in the background. The function that it returns writes what is left, and stops.
func (k *Keeper) Start() (stop func()) {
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

func (k *Keeper) run(ctx, waiting context.Context) {
	failed := kube.LogFailures(k.log, "cannot write the history or the journal; retrying")
	var next time.Time
	for ctx.Err() == nil {
		idle := true
		for _, job := range []struct {
			due   func() bool
			write func(context.Context) (bool, error)
		}{{k.historyDue, k.writeHistory}, {k.journalDue, k.writeJournal}} {
			if !job.due() || !kube.Sleep(ctx, time.Until(next)) {
				continue
			}
			bounded, cancel := context.WithTimeout(ctx, kube.PageTimeout)
			written, err := job.write(bounded)
			cancel()
			if written || err != nil {
				next = time.Now().Add(writeGap)
			}
			if err != nil {
				failed(err)
			}
			idle = false
		}
		if idle && waiting.Err() != nil {
			return
		}
		if idle {
			k.news.Wait(waiting, time.Hour)
		}
	}
}

func (k *Keeper) historyDue() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.written < len(k.sightings)
}

func (k *Keeper) writeHistory(ctx context.Context) (bool, error) {
	k.mu.Lock()
	sightings := slices.Clone(k.sightings)
	k.mu.Unlock()
	written, err := update(ctx, k, historyStore, func(h *History, stored metav1.Object) bool { return h.add(stored, sightings) })
	if err != nil {
		return false, err
	}
	// The last one is kept. Its text may have found no room yet, and is needed once it is the previous policy.
	k.mu.Lock()
	defer k.mu.Unlock()
	if i := slices.IndexFunc(k.sightings, func(s sighting) bool { return s.Entry == sightings[len(sightings)-1].Entry }); i >= 0 {
		k.sightings, k.written = slices.Delete(k.sightings, 0, i), 1
	}
	return written, nil
}

func (k *Keeper) journalDue() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.batch != nil || len(k.pending.Records)+len(k.pending.Spreads) > 0
}

func (k *Keeper) writeJournal(ctx context.Context) (bool, error) {
	if k.batch == nil {
		k.mu.Lock()
		k.batch, k.batchID = new(k.pending), newBatchID()
		k.pending = Batch{}
		k.mu.Unlock()
	}
	written, err := update(ctx, k, journalStore, func(j *Journal, _ metav1.Object) bool { return j.add(k.batchID, *k.batch, time.Now()) })
	if err == nil {
		k.batch = nil
	}
	return written, err
}

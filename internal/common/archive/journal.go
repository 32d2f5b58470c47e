package archive

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

const (
	// JournalSize is how many records the journal keeps.
	JournalSize = 2000
	// repeatGap is how soon a record must follow the last like it to count as a repeat.
	repeatGap = time.Hour
	// maxBatches is many more than the replicas write while one of them retries.
	maxBatches = 200
)

// journal is the stored format.
type journal struct {
	Version int `json:"version"`
	// Batches names the latest writes, so that one whose reply was lost is not counted twice.
	Batches []string `json:"batches"`
	// Records is in order of time.
	Records []audit.Record `json:"records"`
}

// ReadJournal returns the records, oldest first, and whether the cluster has a journal.
func ReadJournal(ctx context.Context, cluster kube.Cluster) ([]audit.Record, bool, error) {
	var j journal
	configMap, err := journalStore.read(ctx, cluster, &j)
	return j.Records, err == nil && configMap.Name != "", err
}

// add takes in a batch, unless it has done so before.
func (j *journal) add(batch string, records []audit.Record) bool {
	if slices.Contains(j.Batches, batch) {
		return false
	}
	j.Version = formatVersion
	j.Batches = append(j.Batches[max(len(j.Batches)-maxBatches+1, 0):], batch)
	j.Records = condense(slices.Concat(j.Records, records), JournalSize)
	return true
}

func (j *journal) shrink() bool {
	j.Records = condense(j.Records, len(j.Records)*9/10)
	return len(j.Records) > 0
}

// condense counts repeats, and then keeps the latest records. It takes over the slice.
func condense(records []audit.Record, most int) []audit.Record {
	byTime := func(a, b audit.Record) int { return a.Time.Compare(b.Time) }
	slices.SortStableFunc(records, byTime)
	var distinct []audit.Record
	latest := map[string]int{}
	for _, r := range records {
		key := r.Repeat()
		if i, seen := latest[key]; seen && cmp.Or(r.First, r.Time).Sub(distinct[i].Time) <= repeatGap {
			distinct[i] = repeated(distinct[i], r)
		} else {
			latest[key] = len(distinct)
			distinct = append(distinct, r)
		}
	}
	slices.SortStableFunc(distinct, byTime)
	return keepLatest(distinct, most)
}

func repeated(earlier, later audit.Record) audit.Record {
	later.First = times.Earliest(cmp.Or(earlier.First, earlier.Time), later.First)
	later.Count, later.Stale = max(earlier.Count, 1)+max(later.Count, 1), earlier.Stale && later.Stale
	return later
}

// keepLatest drops the oldest records. A user who has more than half of the room loses
// theirs first, so that a storm across many nodes does not hide what others did.
func keepLatest(records []audit.Record, most int) []audit.Record {
	excess, byUser := len(records)-most, map[string]int{}
	for _, r := range records {
		byUser[r.User]++
	}
	records = slices.DeleteFunc(records, func(r audit.Record) bool {
		if excess <= 0 || byUser[r.User] <= most/2 {
			return false
		}
		excess--
		byUser[r.User]--
		return true
	})
	return records[max(excess, 0):]
}

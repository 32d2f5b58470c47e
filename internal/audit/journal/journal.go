// Package journal keeps the denials, the policy edits and what became of protected taints in the
// cluster, so that they outlive the replicas. It is one ConfigMap that every replica adds to by compare-and-swap.
package journal

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
)

const (
	// JournalSize is how many records the journal keeps.
	JournalSize = 2000
	// teamsSize is how many more it keeps that are only about one team, for all teams together.
	teamsSize = 1000
	// fewKept is how many of those, and how many nodes of spreads, stay when the journal is short of bytes.
	fewKept = 50
	// repeatGap is how soon a record must follow the last like it to count as a repeat.
	repeatGap = time.Hour
	// maxBatches is many more than the replicas write while one of them retries.
	maxBatches = 200
)

// Journal is the latest audit records that must outlive the replicas. It is also the stored format.
type Journal struct {
	Version int `json:"version"`
	// Batches names the latest writes, so that one whose reply was lost is not counted twice.
	Batches []string `json:"batches"`
	// Began is since when it has noted what it drops. It is the zero time if it does not.
	Began time.Time `json:"began,omitzero"`
	Batch
}

// Batch is some records, and what has been dropped from among them.
type Batch struct {
	// Records is in order of time.
	Records []audit.Record `json:"records"`
	// Spreads is keyed by a digest of each one's record.
	Spreads map[string]Spread `json:"spreads,omitempty"`
	// Dropped holds the periods of the records for which there was no room.
	Dropped []audit.Gap `json:"dropped,omitempty"`
}

// add takes in a batch, unless it has done so before. An empty one only begins the journal.
func (j *Journal) add(name string, b Batch, now time.Time) bool {
	nothingNew := len(b.Records)+len(b.Spreads) == 0 && !j.Began.IsZero()
	if nothingNew || slices.Contains(j.Batches, name) {
		return false
	}
	j.Version, j.Began = formatVersion, cmp.Or(j.Began, now.UTC())
	j.Batches = append(j.Batches[max(len(j.Batches)-maxBatches+1, 0):], name)
	j.Records, j.Dropped = slices.Concat(j.Records, b.All()), slices.Concat(j.Dropped, b.Dropped)
	j.fold(spreadSize)
	j.condense(JournalSize, teamsSize)
	return true
}

// shrink drops from the spreads first, then from the teams' records, and last from the others.
func (j *Journal) shrink() bool {
	rest, ofTeams := splitOffTeams(j.Records)
	switch visits := len(j.visits()); {
	case visits > fewKept:
		j.fold(visits * 3 / 4)
		return true
	case len(ofTeams) > fewKept:
		j.condense(len(rest), len(ofTeams)*9/10)
	default:
		j.condense(len(rest)*9/10, len(ofTeams)*min(len(rest), 1))
	}
	return len(j.Records) > 0
}

// condense counts repeats, and then keeps the latest records.
func (b *Batch) condense(most, mostOfTeams int) {
	byTime := func(a, b audit.Record) int { return a.Time.Compare(b.Time) }
	slices.SortStableFunc(b.Records, byTime)
	var distinct []audit.Record
	latest := map[string]int{}
	for _, r := range b.Records {
		key := r.Repeat()
		if i, seen := latest[key]; seen && cmp.Or(r.First, r.Time).Sub(distinct[i].Time) <= repeatGap {
			distinct[i] = repeated(distinct[i], r)
		} else {
			latest[key] = len(distinct)
			distinct = append(distinct, r)
		}
	}
	slices.SortStableFunc(distinct, byTime)
	rest, ofTeams := splitOffTeams(distinct)
	kept, dropped := keepLatest(rest, most)
	keptOfTeams, droppedOfTeams := keepShares(ofTeams, mostOfTeams)
	kept = append(kept, keptOfTeams...)
	slices.SortStableFunc(kept, byTime)
	for _, r := range append(dropped, droppedOfTeams...) {
		b.Dropped = append(b.Dropped, audit.Gap{From: cmp.Or(r.First, r.Time), To: r.Time})
	}
	b.Records, b.Dropped = kept, audit.Join(b.Dropped, repeatGap)
}

func repeated(earlier, later audit.Record) audit.Record {
	later.First = times.Earliest(cmp.Or(earlier.First, earlier.Time), later.First)
	later.Count, later.Stale = max(earlier.Count, 1)+max(later.Count, 1), earlier.Stale && later.Stale
	return later
}

// keepLatest drops the oldest records. A user who has more than half of the room loses
// theirs first, so that a storm across many nodes does not hide what others did.
func keepLatest(records []audit.Record, most int) (kept, dropped []audit.Record) {
	byUser := map[string]int{}
	for _, r := range records {
		byUser[r.User]++
	}
	for _, r := range records {
		if len(records)-len(dropped) > most && byUser[r.User] > most/2 {
			dropped = append(dropped, r)
			byUser[r.User]--
		} else {
			kept = append(kept, r)
		}
	}
	excess := max(len(kept)-most, 0)
	return kept[excess:], append(dropped, kept[:excess]...)
}

func splitOffTeams(records []audit.Record) (rest, ofTeams []audit.Record) {
	for _, r := range records {
		if r.OnlyOfTeam() {
			ofTeams = append(ofTeams, r)
		} else {
			rest = append(rest, r)
		}
	}
	return rest, ofTeams
}

// keepShares drops the oldest records of whichever teams have the most, so that no team pushes out one that has fewer.
func keepShares(records []audit.Record, most int) (kept, dropped []audit.Record) {
	has, excess := map[string]int{}, map[string]int{}
	for _, r := range records {
		has[r.Team]++
	}
	teams := slices.Sorted(maps.Keys(has))
	for range len(records) - most {
		largest := slices.MaxFunc(teams, func(a, b string) int { return has[a] - has[b] })
		has[largest]--
		excess[largest]++
	}
	for _, r := range records {
		if excess[r.Team] > 0 {
			excess[r.Team]--
			dropped = append(dropped, r)
		} else {
			kept = append(kept, r)
		}
	}
	return kept, dropped
}

package query

import (
	"cmp"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/audit"
)

const (
	// retryWindow is the longest that the API server works on one request.
	retryWindow = time.Minute
	// logSkew is how far apart two logs may date one denial.
	logSkew = 5 * time.Second
)

// Entry is a record, and where it was found.
type Entry struct {
	audit.Record
	fromAPIServer bool
	// arrived and shown are for [Query.Take].
	arrived time.Time
	shown   bool
}

// tidy returns the entries in order of time, each decision once: without the API server's
// copy of one of ours, and without a stale denial of a write that was then judged again.
func tidy(entries []*Entry) []*Entry {
	entries = slices.Clone(entries)
	slices.SortStableFunc(entries, func(a, b *Entry) int { return a.Time.Compare(b.Time) })
	ours := map[string][]time.Time{}
	key := func(e *Entry) string { return string(e.Decision) + e.Attempt() }
	for _, e := range entries {
		if !e.fromAPIServer {
			ours[key(e)] = append(ours[key(e)], e.Time)
		}
	}
	entries = slices.DeleteFunc(entries, func(e *Entry) bool {
		if !e.fromAPIServer {
			return false
		}
		moments := ours[key(e)]
		i, _ := slices.BinarySearchFunc(moments, e.Time.Add(-logSkew), time.Time.Compare)
		copied := i < len(moments) && moments[i].Sub(e.Time) <= logSkew
		if copied {
			ours[key(e)] = moments[i+1:]
		}
		return copied
	})

	var kept []*Entry
	next := map[string]time.Time{}
	for _, e := range slices.Backward(entries) {
		again, followed := next[e.Attempt()]
		folded := e.Stale && followed && again.Sub(e.Time) <= retryWindow
		if !folded {
			kept = append(kept, e)
		}
		next[e.Attempt()] = e.Time
	}
	slices.Reverse(kept)
	return kept
}

// beyondLogs returns the journal's records, less the occurrences that the logs have too.
func beyondLogs(journal []audit.Record, logged []*Entry) (more []*Entry) {
	moments := map[string][]time.Time{}
	for _, e := range logged {
		key := e.Clipped().Repeat()
		moments[key] = append(moments[key], e.Time)
	}
	for _, r := range journal {
		first, last, count := cmp.Or(r.First, r.Time), r.Time, max(r.Count, 1)
		for _, at := range moments[r.Repeat()] {
			if at.Before(first) || at.After(last) {
				continue
			}
			count--
			if at.Equal(last) {
				r.Time = first // Of the rest, only the first one's time is known.
			}
		}
		r.Count = count
		if count == 1 {
			r.Count, r.First = 0, time.Time{}
		}
		if count > 0 {
			more = append(more, &Entry{Record: r})
		}
	}
	return more
}

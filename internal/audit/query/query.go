// Package query finds audit records in logs: taintkeeper's own, from its
// pods or from files, and the API server's.
package query

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Filter selects records. A field that is empty selects all.
type Filter struct {
	Nodes, Users, Decisions []string
	// Taints holds KEY, KEY:EFFECT, KEY=VALUE or KEY=VALUE:EFFECT.
	Taints       []string
	Team         string
	Since, Until time.Time
}

// admits leaves the time aside. Records just outside it are still needed, to tidy those within.
func (f Filter) admits(r audit.Record) bool {
	among := func(list []string, item string) bool { return len(list) == 0 || slices.Contains(list, item) }
	hasTaint := len(f.Taints) == 0 || slices.ContainsFunc(r.Changes, f.admitsTaint)
	ofTeam := f.Team == "" || r.Concerns(f.Team)
	return hasTaint && ofTeam && among(f.Nodes, r.Node) && among(f.Users, r.User)
}

func (f Filter) admitsTaint(c planner.Change) bool {
	return slices.ContainsFunc(f.Taints, func(name string) bool { return taint.Named(c.Taint, name) })
}

// WantsLogs reports whether it selects any decision that the journal may leave out.
func (f Filter) WantsLogs() bool {
	return len(f.Decisions) == 0 || slices.ContainsFunc(f.Decisions, func(d string) bool {
		return !audit.Record{Decision: audit.Decision(d)}.Lasting()
	})
}

func (f Filter) shows(r audit.Record) bool {
	wanted := len(f.Decisions) == 0 || slices.Contains(f.Decisions, string(r.Decision))
	late := !f.Until.IsZero() && cmp.Or(r.First, r.Time).After(f.Until)
	return wanted && !late && !r.Time.Before(f.Since)
}

// Query gathers records from any number of streams, also at the same time.
type Query struct {
	Filter Filter

	mu      sync.Mutex
	skipped int
	// earliest is the time of the oldest line that has been read, whether or not it is a record.
	earliest time.Time
	entries  []*Entry
	// seen holds the requests of the entries. A denial can be logged twice: to the
	// process's log, and later to an audit log that was blocked.
	seen sets.Set[string]
}

// Take returns, in order, the records that have been found since the last call. One that a
// later record may make needless is kept back until it has waited for patience.
func (q *Query) Take(patience time.Duration) (records []audit.Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range tidy(q.entries) {
		mayBeNeedless := e.Stale || e.fromAPIServer
		waits := mayBeNeedless && time.Since(e.arrived) < patience
		if e.shown || waits {
			continue
		}
		e.shown = true
		if q.Filter.shows(e.Record) {
			records = append(records, e.Record)
		}
	}
	if len(q.entries) > 0 && time.Since(q.entries[0].arrived) > 2*retryWindow {
		q.forgetOld()
	}
	return records
}

func (q *Query) forgetOld() {
	needed := sets.New(tidy(q.entries)...)
	q.entries = slices.DeleteFunc(q.entries, func(e *Entry) bool {
		old := time.Since(e.arrived) > retryWindow
		if old {
			q.seen.Delete(identity(e.Record))
		} else if !needed.Has(e) {
			e.shown = true
		}
		return old
	})
}

// Skipped counts the lines that held no record, apart from the rest of taintkeeper's own log.
func (q *Query) Skipped() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.skipped
}

// ErrUnrecognised is the error for a log that is not empty, and holds nothing of a known format.
var ErrUnrecognised = errors.New(
	"nothing in it is recognised; expected taintkeeper's log or the API server's audit log, as JSON")

// Read reads a stream to its end.
func (q *Query) Read(stream io.Reader) error {
	reader := bufio.NewReader(transform.NewReader(stream, unicode.BOMOverride(transform.Nop)))
	if magic, _ := reader.Peek(2); string(magic) == "\x1f\x8b" {
		return errors.New("the log is compressed; pipe it through zcat")
	}
	f := &finder{take: q.take, skip: q.skip, dated: q.dated}
	if err := f.scan(reader, 0); err != nil || f.known > 0 || !f.unknown {
		return err
	}
	return ErrUnrecognised
}

// LogsBegin returns the time of the oldest line in the logs that have been read, or the zero time.
func (q *Query) LogsBegin() time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.earliest
}

func (q *Query) dated(at time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.earliest = times.Earliest(q.earliest, at)
}

func (q *Query) skip() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.skipped++
}

func identity(r audit.Record) string {
	id := r.RequestUID + string(r.Decision) + r.Node + r.Time.String()
	if r.Decision == audit.Ended { // One write can end several things.
		id += r.Attempt() + r.Message
	}
	return id
}

func (q *Query) take(entries []Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.seen == nil {
		q.seen = sets.New[string]()
	}
	for _, e := range entries {
		repeated := e.RequestUID != "" && q.seen.Has(identity(e.Record))
		// What matters to no other record need not be held just to be left out later.
		needless := !e.Lasting() && !q.Filter.shows(e.Record)
		if !repeated && !needless && q.Filter.admits(e.Record) {
			e.arrived = time.Now()
			q.entries = append(q.entries, &e)
			q.seen.Insert(identity(e.Record))
		}
	}
}

// addJournal adds what the journal has beyond the logs that have been read.
func (q *Query) addJournal(journal []audit.Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range beyondLogs(journal, q.entries) {
		if q.Filter.admits(e.Record) {
			e.arrived = time.Now()
			q.entries = append(q.entries, e)
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

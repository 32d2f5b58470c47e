package audit

import (
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/taintkeeper/taintkeeper/internal/metrics"
)

const (
	// backlogLimit is some 20,000 records. Past it, denials go to the process's
	// own log and other records are dropped and counted.
	backlogLimit = 8 << 20
	// denialWait is how long a denial waits for its record to be written. It is
	// well inside the webhook's timeout, past which a check would fail open.
	denialWait = 250 * time.Millisecond
	retryAfter = 200 * time.Millisecond
)

// Log writes records as JSON lines. A destination that is full or blocked never
// holds up admission, and never costs the record of a denial.
type Log struct {
	out      io.Writer
	fallback *slog.Logger
	wake     chan struct{}

	mu    sync.Mutex
	queue []*line // the first few may be partly written
	size  int
}

type line struct {
	text    []byte
	denial  bool
	written chan struct{}
	// spill copies a denial to the fallback, at most once.
	spill sync.Once
}

// NewLog starts a log that lasts as long as the process. Denials that out does
// not take in time are also given to fallback.
func NewLog(out io.Writer, fallback *slog.Logger) *Log {
	l := &Log{out: out, fallback: fallback, wake: make(chan struct{}, 1)}
	go l.drain()
	return l
}

// Write records a decision. For a denial it returns once the record is somewhere
// that outlives the process.
func (l *Log) Write(r Record) {
	// A Record holds nothing that can fail to encode.
	text, _ := json.Marshal(r, jsontext.AllowInvalidUTF8(true))
	entry := &line{text: append(text, '\n'), denial: r.Decision == Denied, written: make(chan struct{})}
	queued := l.enqueue(entry)
	switch {
	case !entry.denial && !queued:
		metrics.AuditDropped.Inc()
	case entry.denial && (!queued || !closedWithin(entry.written, denialWait)):
		// The fallback may be the same blocked pipe, so it gets no more time than the destination did.
		spilt := make(chan struct{})
		go func() {
			defer close(spilt)
			l.spill(entry)
		}()
		closedWithin(spilt, denialWait)
	}
}

func closedWithin(done <-chan struct{}, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

func (l *Log) spill(entry *line) {
	entry.spill.Do(func() {
		l.fallback.Error("the audit destination is not taking records", "record", jsontext.Value(entry.text[:len(entry.text)-1]))
	})
}

func (l *Log) enqueue(entry *line) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Half of the backlog is kept for denials.
	if limit := backlogLimit / 2; l.size > limit && !entry.denial || l.size > 2*limit {
		return false
	}
	l.queue = append(l.queue, entry)
	l.size += len(entry.text)
	metrics.AuditBacklog.Set(float64(l.size))
	select {
	case l.wake <- struct{}{}:
	default:
	}
	return true
}

// drain writes all that has gathered at once, which under load saves most system calls.
func (l *Log) drain() {
	var text []byte
	for range l.wake {
		l.mu.Lock()
		batch := l.queue
		l.mu.Unlock()
		text = text[:0]
		for _, entry := range batch {
			text = append(text, entry.text...)
		}
		if len(text) > 0 {
			l.writeAll(text)
		}

		l.mu.Lock()
		l.queue, l.size = slices.Clone(l.queue[len(batch):]), l.size-len(text)
		metrics.AuditBacklog.Set(float64(l.size))
		l.mu.Unlock()
		for _, entry := range batch {
			close(entry.written)
		}
	}
}

// writeAll carries on from where a failed write stopped, so that no line is torn.
func (l *Log) writeAll(text []byte) {
	for failed := false; ; failed = true {
		n, err := l.out.Write(text)
		if err == nil {
			return
		}
		if !failed {
			l.fallback.Error("cannot write the audit log; retrying", "error", err)
		}
		text = text[max(n, 0):]
		time.Sleep(retryAfter)
	}
}

// Flush waits up to limit for the records so far to be written.
func (l *Log) Flush(limit time.Duration) {
	l.mu.Lock()
	var last *line
	if n := len(l.queue); n > 0 {
		last = l.queue[n-1]
	}
	l.mu.Unlock()
	if last != nil {
		closedWithin(last.written, limit)
	}
}

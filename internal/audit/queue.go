package audit

import (
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// limit is some 20,000 audit records. Half of it is kept for urgent lines.
	limit      = 8 << 20
	retryAfter = 200 * time.Millisecond
)

// Queue is an [io.Writer] for whole lines, to a destination that may be blocked or full. It never blocks
// the writer, and keeps within a fixed amount of memory. A goroutine runs only while it holds any line.
type Queue struct {
	out    io.Writer
	failed func(error)

	mu      sync.Mutex
	waiting []byte
	// size counts the bytes that are being written too.
	size int
	// written is closed once everything that has been queued is.
	written chan struct{}
	// stuckSince is when the current write began.
	stuckSince time.Time
}

// ErrFull is the error for a line that was dropped.
var ErrFull = errors.New("the destination is not taking lines")

// NewQueue returns a Queue that tells failed when a write first fails. That write is tried until it works.
func NewQueue(out io.Writer, failed func(error)) *Queue { return &Queue{out: out, failed: failed} }

// Write queues a line, or drops it if the queue is half full.
func (q *Queue) Write(line []byte) (int, error) { return q.add(line, limit/2) }

// Urgent returns a writer whose lines are dropped only when the queue is full.
func (q *Queue) Urgent() io.Writer { return urgent{q} }

type urgent struct{ q *Queue }

func (u urgent) Write(line []byte) (int, error) { return u.q.add(line, limit) }

func (q *Queue) add(line []byte, room int) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size > room {
		return 0, ErrFull
	}
	if q.size == 0 && len(line) > 0 {
		q.stuckSince = time.Now()
		go q.drain()
	}
	if len(q.waiting) == 0 && len(line) > 0 {
		q.written = make(chan struct{})
	}
	q.waiting = append(q.waiting, line...)
	q.size += len(line)
	return len(line), nil
}

// drain writes all that has gathered at once, which under load saves most system calls.
func (q *Queue) drain() {
	for more := true; more; {
		q.mu.Lock()
		batch, written := q.waiting, q.written
		q.waiting, q.stuckSince = nil, time.Now()
		q.mu.Unlock()

		q.writeAll(batch)

		q.mu.Lock()
		q.size -= len(batch)
		more = q.size > 0
		q.mu.Unlock()
		close(written)
	}
}

// writeAll carries on from where a failed write stopped, so that no line is torn.
func (q *Queue) writeAll(text []byte) {
	for first := true; ; first = false {
		n, err := q.out.Write(text)
		if err == nil {
			return
		}
		if first {
			q.failed(err)
		}
		text = text[max(n, 0):]
		time.Sleep(retryAfter)
	}
}

// Size returns how many bytes are not written yet.
func (q *Queue) Size() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.size
}

// Flush waits for the lines so far to be written, and reports whether they were.
// It gives up once the destination has been stuck for patience, which it may have been already.
func (q *Queue) Flush(patience time.Duration) bool {
	q.mu.Lock()
	empty, written, left := q.size == 0, q.written, patience-time.Since(q.stuckSince)
	q.mu.Unlock()
	if empty {
		return true
	}
	select {
	case <-written:
		return true
	case <-time.After(left):
		return false
	}
}

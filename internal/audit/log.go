package audit

import (
	"context"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
)

// denialWait is how long a denial waits for its record to be written. Twice that
// is well inside the webhook's timeout, past which a check would fail open.
const denialWait = 250 * time.Millisecond

// Log writes records as JSON lines. A destination that is full or blocked never
// holds up admission, and does not cost the record of a denial.
type Log struct {
	*Queue
	fallback *Queue
}

// NewLog returns a log that also gives fallback the denials that out does not take in time.
func NewLog(out io.Writer, fallback *Queue) *Log {
	return &Log{fallback: fallback, Queue: NewQueue(out, func(err error) {
		slog.New(slog.NewJSONHandler(fallback, nil)).Error("cannot write the audit log; retrying", "error", err)
	})}
}

// Record writes a decision. For a denial it returns once the record is somewhere
// that outlives the process, if any such place takes it.
func (l *Log) Record(r Record) {
	// A Record holds nothing that can fail to encode.
	text, _ := json.Marshal(r, jsontext.AllowInvalidUTF8(true))
	line := slices.Concat(text, []byte("\n"))
	if !r.Decision.IsDenial() {
		if _, err := l.Write(line); err != nil {
			metrics.AuditDropped.Inc()
		}
		return
	}
	_, queueErr := l.Urgent().Write(line)
	if queueErr == nil && l.Flush(denialWait) {
		return
	}
	copied := slog.NewRecord(time.Now(), slog.LevelError, "the audit destination is not taking records", 0)
	copied.Add("record", jsontext.Value(text))
	if err := slog.NewJSONHandler(l.fallback.Urgent(), nil).Handle(context.Background(), copied); err != nil &&
		queueErr != nil {
		metrics.AuditDropped.Inc()
	}
	l.fallback.Flush(denialWait)
}

// File appends to whichever file has a path now, so it needs no signal after a rotation.
// It is not buffered, and is for one goroutine.
type File struct {
	path string
	file *os.File
	info os.FileInfo
}

// OpenFile makes the file if there is none.
func OpenFile(path string) (*File, error) {
	f := &File{path: path}
	return f, f.reopen()
}

func (f *File) reopen() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if f.file != nil {
		_ = f.file.Close() // Nothing is buffered.
	}
	f.file = file
	f.info, err = file.Stat()
	return err
}

func (f *File) Write(p []byte) (int, error) {
	if now, err := os.Stat(f.path); err != nil || !os.SameFile(now, f.info) {
		if err := f.reopen(); err != nil {
			return 0, err
		}
	}
	return f.file.Write(p)
}

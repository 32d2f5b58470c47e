// Package auditquery finds audit records in logs: taintkeeper's own, from its
// pods or from files, and the API server's.
package auditquery

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Filter selects records. A field that is empty selects all.
type Filter struct {
	Nodes, Users, Decisions []string
	// Taints holds KEY, KEY:EFFECT, KEY=VALUE or KEY=VALUE:EFFECT.
	Taints       []string
	Since, Until time.Time
}

func (f Filter) admits(r audit.Record) bool {
	among := func(list []string, item string) bool { return len(list) == 0 || slices.Contains(list, item) }
	return among(f.Nodes, r.Node) && among(f.Users, r.User) && among(f.Decisions, string(r.Decision)) &&
		!r.Time.Before(f.Since) && (f.Until.IsZero() || !r.Time.After(f.Until)) &&
		(len(f.Taints) == 0 || slices.ContainsFunc(r.Changes, f.admitsTaint))
}

func (f Filter) admitsTaint(c policy.Change) bool {
	pair, effect, _ := strings.Cut(c.Taint, ":")
	key, _, _ := strings.Cut(pair, "=")
	return slices.ContainsFunc(f.Taints, func(want string) bool {
		return want == key || want == pair || want == c.Taint || want == key+":"+effect
	})
}

// Query reads any number of streams, also at the same time.
type Query struct {
	Filter Filter
	// Found is given each record that the filter admits, one at a time.
	Found func(audit.Record)

	mu      sync.Mutex
	skipped int
	// denials holds the requests that have been seen. A denial can be logged
	// twice: to the process's log, and later to an audit log that was blocked.
	denials map[string]bool
}

// Skipped counts the lines that held no record.
func (q *Query) Skipped() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.skipped
}

// Read reads a stream to its end. Lines may be of any length.
func (q *Query) Read(stream io.Reader) error {
	reader := bufio.NewReader(transform.NewReader(stream, unicode.BOMOverride(transform.Nop)))
	if magic, _ := reader.Peek(2); string(magic) == "\x1f\x8b" {
		return errors.New("the log is compressed; pipe it through zcat")
	}
	for {
		line, err := reader.ReadBytes('\n')
		if len(bytes.TrimSpace(line)) > 0 {
			q.take(parse(line))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (q *Query) take(records []audit.Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(records) == 0 {
		q.skipped++
	}
	for _, r := range records {
		if !q.Filter.admits(r) {
			continue
		}
		if r.Decision == audit.Denied && r.RequestUID != "" {
			key := r.RequestUID + r.Node + r.Time.String()
			if q.denials[key] {
				continue
			}
			if q.denials == nil {
				q.denials = map[string]bool{}
			}
			q.denials[key] = true
		}
		q.Found(r)
	}
}

// Tail returns a reader that waits at the end of a file for more, until ctx ends.
func Tail(ctx context.Context, file io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		for {
			if n, err := file.Read(p); n > 0 || !errors.Is(err, io.EOF) || !kube.Sleep(ctx, 200*time.Millisecond) {
				return n, err
			}
		}
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

package audit

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// disk takes only as many bytes as it has room for.
type disk struct {
	mu   sync.Mutex
	room int
	data bytes.Buffer
}

func (d *disk) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := min(len(p), d.room)
	d.data.Write(p[:n])
	if d.room -= n; n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func (d *disk) grow() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room = 1 << 30
	return d.data.String()
}

func TestAFullDestinationLosesNoDenialAndTearsNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, fallback := &disk{room: 10}, &disk{room: 1 << 30}
		log := NewLog(out, NewQueue(fallback, func(error) {}))
		large := Record{Message: strings.Repeat("x", 1<<20)}
		for range 20 {
			log.Record(large.With(Mutated, nil))
		}
		start := time.Now()
		log.Record(Record{User: "line\nbreak"}.With(Denied, nil))
		require.Equal(t, denialWait, time.Since(start))
		require.Contains(t, fallback.grow(), `"user":"line\nbreak"`)

		out.grow()
		log.Flush(time.Minute)
		var decisions []Decision
		for line := range strings.Lines(out.grow()) {
			var r Record
			require.NoError(t, json.Unmarshal([]byte(line), &r))
			decisions = append(decisions, r.Decision)
		}
		require.Equal(t, []Decision{Mutated, Mutated, Mutated, Mutated, Denied}, decisions)
	})
}

// blockedWriter takes nothing until it is closed.
type blockedWriter chan struct{}

func (b blockedWriter) Write(p []byte) (int, error) {
	<-b
	return len(p), nil
}

func TestWithBothLogsBlockedNothingGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		blocked := make(blockedWriter)
		fallback := NewQueue(blocked, func(error) {})
		log := NewLog(blocked, fallback)
		start, goroutines := time.Now(), runtime.NumGoroutine()
		for range 3000 {
			log.Record(Record{Message: strings.Repeat("x", 10<<10)}.With(Denied, nil))
			slog.New(slog.NewJSONHandler(fallback, nil)).Info("any other line")
		}
		require.Equal(t, 2*denialWait, time.Since(start), "only the first denial waits")
		require.LessOrEqual(t, runtime.NumGoroutine(), goroutines+2)
		require.Less(t, log.Size()+fallback.Size(), 17<<20)

		close(blocked)
		synctest.Wait()
		require.Zero(t, log.Size()+fallback.Size())
	})
}

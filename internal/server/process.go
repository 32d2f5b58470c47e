package server

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
)

// startLogs makes every library log through a queue, so that a container log that
// nobody reads holds up nothing.
func startLogs(stderr io.Writer) (*slog.Logger, *audit.Queue) {
	// A log collector that goes away must not take admission with it.
	signal.Ignore(syscall.SIGPIPE)
	queue := audit.NewQueue(stderr, func(error) {}) // There is nowhere else to say so.
	log := slog.New(slog.NewJSONHandler(queue, nil))
	slog.SetDefault(log)
	klog.SetSlogLogger(log)
	ctrllog.SetLogger(logr.FromSlogHandler(log.Handler()))
	return log, queue
}

const (
	// garbageRoom is how much garbage may gather between two collections, unless leastGCPercent of the heap is more.
	garbageRoom    = 8 << 20
	leastGCPercent = 35
)

// paceGarbage runs until ctx ends, unless GOGC is set. By itself Go lets the garbage grow as large as the heap. In a
// small cluster that means needless collections. In a large one it wastes memory, since the cached nodes cost a
// collection nothing. The target for a replica's memory at 5,000 nodes needs this: see docs/performance.md.
func paceGarbage(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for kube.Sleep(ctx, time.Second) {
		metrics.Read(live)
		debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	}
}

func gcPercent(live uint64) int {
	const smallestHeap = 4 << 20 // Go's own.
	return max(leastGCPercent, int(100*garbageRoom/max(live, smallestHeap)))
}

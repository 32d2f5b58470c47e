package server

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
)

const (
	// garbageRoom is how much garbage may gather between two collections, unless leastGCPercent of the heap is more.
	garbageRoom    = 8 << 20
	leastGCPercent = 35
)

// paceGarbage runs until ctx ends, unless GOGC is set. By itself Go lets the garbage grow as large as the heap. In a small
// cluster that means needless collections. In a large one it wastes memory, since the cached nodes cost a collection nothing.
// The target for a replica's memory at 5,000 nodes needs this: see docs/performance.md.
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

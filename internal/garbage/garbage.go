// Package garbage paces Go's garbage collector.
//
// By itself Go lets the garbage grow as large as the heap. With a small heap that means needless collections. With a
// large one it wastes memory, since cached nodes and saved clusters are bytes, which cost a collection nothing.
package garbage

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

// Pace says how much garbage may gather between two collections: room bytes, or a share of the heap if that is more.
type Pace struct {
	room         uint64
	leastPercent int
}

// The targets for memory in docs/performance.md need these.
var (
	Replica = Pace{room: 8 << 20, leastPercent: 35}
	Command = Pace{room: 32 << 20, leastPercent: 50}
	// Offline is for a command that holds a saved cluster.
	Offline = Pace{room: 16 << 20, leastPercent: 10}
)

var current atomic.Pointer[Pace]

// Keep makes this the pace of the process, unless GOGC is set.
func (p Pace) Keep() {
	if os.Getenv("GOGC") == "" {
		current.Store(&p)
		follow(&p)
	}
}

// follow sets a pace now and after each collection, until there is another.
func follow(p *Pace) {
	if p != current.Load() {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(p.percent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), follow, p)
}

func (p Pace) percent(live uint64) int {
	const smallestHeap = 4 << 20 // Go's own.
	return max(p.leastPercent, int(100*p.room/max(live, smallestHeap)))
}

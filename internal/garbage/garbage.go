// Package garbage paces Go's garbage collector.
//
// By itself Go lets the garbage grow as large as the heap. With a small heap that means needless collections. With a
// large one it wastes memory, since cached nodes and saved clusters are bytes, which cost a collection nothing.
package garbage

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"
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
	Offline = Pace{room: 16 << 20, leastPercent: 8}
)

// period is how often the pace is fitted to the heap. Go has no sure way to tell of each collection,
// and a percentage that was right for a small heap would let a grown one take several times its size.
const period = 50 * time.Millisecond

// hurriedHeap is what a replica's heap takes anyway in the largest cluster.
const hurriedHeap = 64 << 20

var (
	current  atomic.Pointer[Pace]
	hurrying atomic.Int32
)

// Hurry lets garbage fill a larger heap until done is called. It is for work that has a deadline.
func Hurry() (done func()) {
	hurrying.Add(1)
	return func() { hurrying.Add(-1) }
}

// Keep makes this the pace of the process, unless GOGC is set.
func (p Pace) Keep() {
	if os.Getenv("GOGC") == "" && current.Swap(&p) == nil {
		go follow()
	}
}

func follow() {
	sample, set, hurried := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, 0, false
	for ; ; time.Sleep(period) {
		hurries := hurrying.Load() > 0
		metrics.Read(sample)
		if percent := current.Load().percent(sample[0].Value.Uint64(), hurries); percent != set {
			debug.SetGCPercent(percent)
			set = percent
		}
		if hurried && !hurries {
			debug.FreeOSMemory()
		}
		hurried = hurries
	}
}

func (p Pace) percent(live uint64, hurries bool) int {
	const smallestHeap = 4 << 20 // Go's own.
	if hurries && live+p.room < hurriedHeap {
		p.room = hurriedHeap - live
	}
	return max(p.leastPercent, int(100*p.room/max(live, smallestHeap)))
}

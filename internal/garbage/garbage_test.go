package garbage

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGarbageGetsAFixedRoomUntilTheHeapIsLarge(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 200, 5: 160, 20: 40, 25: 35, 200: 35} {
		assert.Equal(t, want, Replica.percent(liveMiB<<20, false), liveMiB)
	}
}

func TestHurryingGivesRoomOnlyToASmallHeap(t *testing.T) {
	for liveMiB, want := range map[uint64]int{16: 300, 32: 100, 60: 35, 200: 35} {
		assert.Equal(t, want, Replica.percent(liveMiB<<20, true), liveMiB)
	}
}

func TestThePaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	percent := func() uint64 {
		runtime.GC()
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	is := func(want uint64) func() bool { return func() bool { return percent() == want } }
	Command.Keep()
	assert.Eventually(t, is(800), time.Minute, time.Millisecond)
	done := Hurry()
	assert.Eventually(t, func() bool { return percent() > 1200 }, time.Minute, time.Millisecond)
	done()
	assert.Eventually(t, is(800), time.Minute, time.Millisecond)

	held := make([]byte, 100<<20)
	assert.Eventually(t, is(50), time.Minute, time.Millisecond)
	Replica.Keep()
	assert.Eventually(t, is(35), time.Minute, time.Millisecond)
	runtime.KeepAlive(held)
}

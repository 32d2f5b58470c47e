package replicas

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/audit"
)

func TestTheHeartbeatNotesEachOutage(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(1e9+second), 0) }
	reached, failed := []Probe{{Result: Reached}, {Result: Skipped}}, []Probe{{Result: Reached}, {Result: Failed}}
	h := Heartbeat{}.after(reached, at(0)).after(reached, at(30))
	require.Empty(t, h.Outages)
	h = h.after(reached, at(61)).after(failed, at(80)).after(failed, at(100)).after(reached, at(105)).after(reached, at(110))
	require.Equal(t, []audit.Gap{{From: at(30), To: at(105)}}, h.OutagesAt(at(110)), "two with no time between them are one")

	for i := range 1000 {
		h = h.after(reached, at(200+100*i)).after(reached, at(205+100*i))
	}
	require.Len(t, h.Outages, 200)
	require.Equal(t, at(30), h.Outages[0].From, "old outages are joined, and not forgotten")
	require.Equal(t, audit.Gap{From: at(100_005), To: at(100_100)}, h.Outages[199])
}

func TestTheEndOfAnOutageIsNoticed(t *testing.T) {
	start, passed, failed := time.Unix(1000, 0), []Probe{{Result: Reached}}, []Probe{{Result: Failed}}
	h := Heartbeat{}.after(passed, start)
	require.False(t, Heartbeat{}.endsOutage(passed, start))
	require.False(t, h.endsOutage(passed, start.Add(BeatPeriod)))
	require.False(t, h.endsOutage(failed, start.Add(time.Hour)))
	require.True(t, h.endsOutage(passed, start.Add(3*BeatPeriod)), "every replica hung")
	require.True(t, h.after(failed, start.Add(BeatPeriod)).endsOutage(passed, start.Add(BeatPeriod+time.Second)))
}

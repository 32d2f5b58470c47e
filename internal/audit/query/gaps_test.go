package query

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/audit/journal"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
)

func TestTheGapsOfAPeriod(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2030, 1, 1, 0, minute, 0, 0, time.UTC) }
	stored := journal.Journal{Began: at(10), Batch: journal.Batch{Dropped: []audit.Gap{{From: at(12), To: at(14)}}}}
	heartbeat := replicas.Heartbeat{Began: at(10).Add(time.Second), Reached: at(50), Outages: []audit.Gap{{From: at(20), To: at(30)}}}
	upgraded := journal.Journal{Began: at(10), Batch: journal.Batch{Records: []audit.Record{{Time: at(5), First: at(2)}}}}
	for name, c := range map[string]struct {
		stored            journal.Journal
		since, until, now time.Time
		want              string
	}{
		"with no start, it starts at the install": {stored: stored, now: at(50), want: "12-14 full; 20-30 no replica; "},
		"before the install":                      {stored: stored, since: at(1), until: at(11), now: at(50), want: "1-10 not begun; "},
		"a gap is cut to the period":              {stored: stored, since: at(25), now: at(50), want: "25-30 no replica; "},
		"a pause of 30 seconds is no gap":         {stored: stored, since: at(31), now: at(50).Add(30 * time.Second)},
		"an outage that goes on":                  {stored: stored, since: at(31), now: at(55), want: "50-55 no replica; "},
		"a journal from before gaps were noted":   {stored: upgraded, until: at(15), now: at(50), want: "2-10 not begun; "},
		"a journal that has been deleted":         {since: at(40), now: at(50), want: "40-50 not begun; "},
	} {
		var got string
		for _, g := range coverage(c.stored, heartbeat, Filter{Since: c.since, Until: c.until}, c.now).Gaps {
			got += fmt.Sprintf("%d-%d %s; ", g.From.Minute(), g.To.Minute(), regexp.MustCompile("full|no replica|not begun").FindString(g.Reason))
		}
		assert.Equal(t, c.want, got, name)
	}
}

package query

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/audit/journal"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
)

// Coverage is what the journal can vouch for in a period.
type Coverage struct {
	From time.Time   `json:"from"`
	To   time.Time   `json:"to"`
	Gaps []audit.Gap `json:"gaps"`
}

// ReadCoverage finds the gaps in the filter's period.
func ReadCoverage(ctx context.Context, cluster kube.Cluster, f Filter) (Coverage, error) {
	stored, err := journal.Read(ctx, cluster)
	if err != nil {
		return Coverage{}, err
	}
	heartbeat, err := replicas.ReadHeartbeat(ctx, cluster)
	return coverage(ptr.Deref(stored, journal.Journal{}), heartbeat, f, time.Now()), err
}

func coverage(stored journal.Journal, heartbeat replicas.Heartbeat, f Filter, now time.Time) Coverage {
	// Only from the later of the two beginnings on are both kinds of gap known.
	began := now
	if !stored.Began.IsZero() && !heartbeat.Began.IsZero() {
		began = slices.MaxFunc([]time.Time{stored.Began, heartbeat.Began}, time.Time.Compare)
	}
	from, to := cmp.Or(f.Since, firstSign(stored, heartbeat, began)), times.Earliest(f.Until, now)
	var gaps []audit.Gap
	add := func(reason string, periods ...audit.Gap) {
		for _, g := range periods {
			gaps = append(gaps, audit.Gap{From: g.From, To: g.To, Reason: reason})
		}
	}
	if from.Before(began) || began.Equal(now) {
		add("the journal had not begun, or did not yet note its gaps", audit.Gap{From: from, To: began})
	}
	add("the journal was full, and dropped records", stored.Dropped...)
	add("no replica ran, or the API server could not reach one", heartbeat.OutagesAt(now)...)
	return Coverage{From: from.UTC(), To: to.UTC(), Gaps: audit.Within(gaps, from, to)}
}

// firstSign is where a period with no start begins: when taintkeeper is first known to have run.
func firstSign(stored journal.Journal, heartbeat replicas.Heartbeat, began time.Time) time.Time {
	first := times.Earliest(began, times.Earliest(stored.Began, heartbeat.Began))
	for _, r := range stored.All() {
		first = times.Earliest(first, cmp.Or(r.First, r.Time))
	}
	for _, g := range stored.Dropped {
		first = times.Earliest(first, g.From)
	}
	if began.Sub(first) <= replicas.LongestPause { // The first replica was still starting.
		return began
	}
	return first
}

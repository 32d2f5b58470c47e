package server

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/metrics"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/survey"
	"github.com/taintkeeper/taintkeeper/policy"
)

// runBackfill campaigns until ctx ends. Losing the Lease stops backfill and
// nothing else: a replica that exited then would take admission down with it,
// just when the API server is in trouble.
func (s *server) runBackfill(ctx context.Context) {
	if !s.Backfill {
		// It writes no node, but the status and the metrics still show what is due.
		s.survey(ctx, backfill.Options{})
		return
	}
	host, _ := os.Hostname() // The UUID alone makes the identity unique.
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Name: names.App, Namespace: s.cluster.Namespace},
		Client:     s.cluster.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}
	// The elector does not wait for a term to end. This keeps two from overlapping.
	var term sync.Mutex
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) {
					term.Lock()
					defer term.Unlock()
					metrics.Leader.Set(1)
					defer metrics.Leader.Set(0)
					s.survey(ctx, backfill.Options{Concurrency: s.Concurrency, QPS: s.QPS, Warned: s.auditFindings})
				},
				OnStoppedLeading: func() {},
			},
		})
	}
	term.Lock()
	defer term.Unlock()
}

// survey runs backfill, and publishes what it finds.
func (s *server) survey(ctx context.Context, o backfill.Options) {
	var b *backfill.Backfill
	var logged map[string]bool
	o.Cluster, o.Nodes, o.Policy, o.Sources, o.Log = s.cluster, s.nodes, s.policies.Policy, s.sources, s.log
	o.Surveyed = func(found *survey.Survey) {
		exportCounts(found.Nodes, found.Total)
		logged = s.logNewTrouble(found, logged)
		s.policies.Publish(found.Report(slices.Concat(s.sources.Problems(), b.Problems())))
	}
	b = backfill.New(o)
	s.backfill.Store(b)
	b.Run(ctx)
	s.backfill.Store(nil)
	s.policies.Publish("")
	exportCounts(0, survey.Counts{})
}

func exportCounts(nodes int, c survey.Counts) {
	for state, n := range map[string]int{"all": nodes, "due": c.Due, "held": c.Held, "released": c.Released, "frozen": c.Frozen} {
		metrics.Nodes.WithLabelValues(state).Set(float64(n))
	}
}

// logNewTrouble logs each hold and freeze when it begins.
func (s *server) logNewTrouble(found *survey.Survey, logged map[string]bool) map[string]bool {
	now := map[string]bool{}
	if found.Total.Held+found.Total.Frozen == 0 {
		return now
	}
	for _, r := range found.Rules() {
		if key := "held " + r.Name; r.Held > 0 {
			if now[key] = true; !logged[key] {
				s.log.Warn("a rule's NoExecute is held", "rule", r.Name, "nodes", r.Evicting, "maxEvictingNodes", r.Limit)
			}
		}
		if key := "frozen " + r.Name; r.Frozen > 0 {
			if now[key] = true; !logged[key] {
				s.log.Warn("a rule is frozen", "rule", r.Name, "nodes", r.Frozen, "problem", r.Problem)
			}
		}
	}
	return now
}

// auditFindings records what backfill would have done for Warn rules. No webhook
// can, since a node that needs nothing is never touched.
func (s *server) auditFindings(p *policy.Policy, node string, findings []policy.Change) {
	record := audit.Record{Time: time.Now().UTC(), Node: node, User: names.App, Operation: "BACKFILL", Policy: p.Hash()}
	s.auditor.Record(record.With(audit.Warned, findings))
}

package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/internal/common/backfill"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
	"github.com/taintkeeper/taintkeeper/internal/common/replicas"
	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// campaign stands for leader until ctx ends. Losing the Lease stops backfill and
// nothing else: a replica that exited then would take admission down with it,
// just when the API server is in trouble.
func (s *server) campaign(ctx context.Context) {
	host, _ := os.Hostname() // The UUID alone makes the identity unique.
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Name: names.App, Namespace: s.Cluster.Namespace},
		Client:     s.Cluster.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}
	// The elector does not wait for a term to end. This keeps two from overlapping.
	var term sync.Mutex
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: replicas.RenewPeriod,
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) {
					term.Lock()
					defer term.Unlock()
					s.lead(ctx)
				},
				OnStoppedLeading: func() {},
			},
		})
	}
	term.Lock()
	defer term.Unlock()
}

// lead runs backfill, and publishes what it finds. With backfill off no node is
// written, but the status, the metrics and the audit log still show what is due.
func (s *server) lead(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	if s.Backfill {
		group.Go(func() { backfill.OpenStranded(ctx, s.State, s.admissionPolicies.GateChanges) })
	}
	var faults atomic.Pointer[[]string]
	group.Go(func() { s.checkConfigurations(ctx, &faults) })

	var logged sets.Set[string]
	o := backfill.Options{QPS: s.QPS, Found: s.auditFinding, Overdue: s.reportOverdue, Report: func(p *policy.Policy, progress schedule.Progress) bool {
		exportCounts(progress.Summary)
		logged = s.logNewTrouble(progress, logged)
		s.Policies.Publish(replicas.Publish(p, progress.Summary, replicas.Report{
			Problems: s.problems(progress), Sources: replicas.SourceFailures(s.Sources.Failures()),
			Workloads: s.Workloads.FailureTexts(), Failing: len(progress.Failing), BackfillOff: !s.Backfill, ConfigurationFaults: ptr.Deref(faults.Load(), nil),
			Unconfirmed: s.teams.Refusals(),
		}))
		return true
	}}
	o.Earlier = s.Report().Past()
	if s.Backfill {
		o.Concurrency = s.Concurrency
		metrics.Leader.Set(1)
	}
	backfill.Run(ctx, s.State, o)
	metrics.Leader.Set(0)
	s.Policies.Publish("")
	exportCounts(schedule.Summary{})
}

func (s *server) problems(progress schedule.Progress) []string {
	problems := s.Sources.Problems()
	for _, err := range append(s.admissionPolicies.Problems(), s.Pools.Problem()) {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	if err := s.Nodes.Err(); err != nil && !apierrors.IsResourceExpired(err) {
		problems = append(problems, "the leader cannot follow the nodes: "+err.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(progress.Failing)) {
		problems = append(problems, "node "+name+" cannot be backfilled: "+progress.Failing[name].Error())
	}
	return problems
}

func exportCounts(s schedule.Summary) {
	c := s.Total
	for state, n := range map[string]int{
		"all": s.Nodes, "due": c.Due, "held": c.Held, "released": c.Released, "frozen": c.Frozen,
		"waiting": c.Waiting, "draining": c.Draining, "overdue": c.Overdue, "queued": c.Queued, "in_progress": c.InProgress, "drained": c.Drained,
	} {
		metrics.Nodes.WithLabelValues(state).Set(float64(n))
	}
}

// logNewTrouble logs each hold, freeze and failing node when it begins, and returns those that there are now.
func (s *server) logNewTrouble(progress schedule.Progress, logged sets.Set[string]) sets.Set[string] {
	now := sets.New[string]()
	warn := func(message, what, name string, more ...any) (isNew bool) {
		now.Insert(message + name)
		if !logged.Has(message + name) {
			s.Log.Warn(message, append([]any{what, name}, more...)...)
		}
		return !logged.Has(message + name)
	}
	for _, r := range progress.Rules {
		if r.Held > 0 {
			warn("a rule is held", "rule", r.Name, "cause", replicas.HoldText(r))
		}
		if r.Frozen > 0 {
			warn("a rule is frozen", "rule", r.Name, "nodes", r.Frozen, "problem", r.Problem)
		}
	}
	for name, err := range progress.Failing {
		isNew := warn("cannot backfill a node; retrying", "node", name, "error", err)
		if node := s.Nodes.Get(name, policy.None()); isNew && node != nil && errors.Is(err, schedule.ErrDrainOverdue) {
			s.auditor.Warn(node, "DrainOverdue", "This node is not empty yet: "+err.Error())
		}
	}
	return now
}

// auditFinding records what the leader has seen on a node. No webhook can, since no write is behind it.
func (s *server) auditFinding(p *policy.Policy, node *corev1.Node, what audit.Decision, changes []planner.Change) {
	r := audit.Record{Time: time.Now().UTC(), Node: node.Name, NodeUID: node.UID, Operation: "BACKFILL", Policy: p.Hash}
	if what == audit.Warned {
		r.User, r.Would = names.App, audit.WouldChange
	} else {
		r.Message = "found afterwards, since no webhook saw the write"
	}
	s.audit(r.With(what, changes))
}

func (s *server) reportOverdue(node *corev1.Node, w planner.Wait) {
	s.auditor.Warn(node, "WaitOverdue", fmt.Sprintf("Past its timeout, %s, since %s", w, w.Since.Format(time.RFC3339)))
}

package server

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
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
			Lock: lock, LeaseDuration: 15 * time.Second,
			RenewDeadline: 10 * time.Second, RetryPeriod: replicas.RenewPeriod,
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
		group.Go(func() { backfill.OpenStranded(ctx, s.State, s.admissionPolicies.GateChanged) })
	}
	var faults atomic.Pointer[[]string]
	group.Go(func() { s.checkConfigurations(ctx, &faults) })

	var logged sets.Set[string]
	o := backfill.Options{QPS: s.QPS, Found: s.auditFinding, Stuck: s.reportStuck, Earlier: s.Report().Past()}
	o.Report = func(p *policy.Policy, progress schedule.Progress) bool {
		s.counts.export(progress.Summary)
		logged = s.logNewTrouble(progress, logged)
		own := s.replicaState()
		s.records.Publish(replicas.Publish(p, progress.Summary, replicas.Report{
			Problems: s.problems(), Failures: failures(progress), Failing: len(progress.Failing),
			Sources: own.Sources, Workloads: own.Workloads, Reading: own.Reading,
			BackfillOff: !s.Backfill, ConfigurationFaults: ptr.Deref(faults.Load(), nil),
		}))
		return true
	}
	gate, _ := admissionpolicy.GateCovers(ctx, s.Cluster) // Without it, only the count of gated nodes is missing.
	o.World = func() planner.World {
		world := s.World()
		world.GateCovers = gate
		return world
	}
	if s.Backfill {
		o.Concurrency = s.Concurrency
		metrics.Leader.Set(1)
	}
	backfill.Run(ctx, s.State, o)
	metrics.Leader.Set(0)
	s.records.Publish("")
	s.counts.export(schedule.Summary{})
}

func (s *server) problems() []string {
	problems := s.Sources.Problems()
	for _, err := range append(s.admissionPolicies.Problems(), s.Pools.Problem()) {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	if err := s.Nodes.Err(); err != nil && !errors.Is(err, kube.ErrUnread) {
		problems = append(problems, "the leader cannot follow the nodes: "+err.Error())
	}
	return problems
}

// failures says why nodes cannot be backfilled. A drain that is overdue shows in its rule's counts.
func failures(progress schedule.Progress) (all []string) {
	for _, name := range slices.Sorted(maps.Keys(progress.Failing)) {
		if err := progress.Failing[name]; !errors.Is(err, schedule.ErrDrainOverdue) {
			all = append(all, "node "+name+" cannot be backfilled: "+err.Error())
		}
	}
	return all
}

// logNewTrouble logs each trouble of a rule and each failing node when it begins, and returns those that there are now.
func (s *server) logNewTrouble(progress schedule.Progress, logged sets.Set[string]) sets.Set[string] {
	now := sets.New[string]()
	warn := func(message, what, name string, more ...any) {
		now.Insert(message + name)
		if !logged.Has(message + name) {
			s.Log.Warn(message, append([]any{what, name}, more...)...)
		}
	}
	for _, r := range progress.Rules {
		for _, state := range schedule.Troubles {
			if r.Counts[state] > 0 {
				warn("a rule is "+string(state), "rule", r.Name, "nodes", r.Counts[state], "cause", r.Causes[state])
			}
		}
	}
	for name, err := range progress.Failing {
		warn("cannot backfill a node; retrying", "node", name, "error", err)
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

// reportStuck makes an Event on the Node.
func (s *server) reportStuck(node *corev1.Node, status planner.Status) {
	what, how, text := "Wait", "Blocked", "Since "
	if status.State == planner.Draining {
		what = "Drain"
	}
	if status.Overdue {
		how, text = "Overdue", "Past its timeout. Since "
	}
	s.auditor.Warn(node, what+how, text+times.Text(status.Since)+", "+status.String())
}

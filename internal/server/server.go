// Package server wires up "taintkeeper serve", and starts and stops its parts in order.
package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"iter"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/certs"
	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/audit/journal"
	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/garbage"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/webhook"
)

// Options are the flags of serve.
type Options struct {
	WebhookAddress, HealthAddress, MetricsAddress string
	// AuditLog takes the audit records, and Stderr all other logs.
	AuditLog, Stderr io.Writer
	Version          string

	Backfill    bool
	Concurrency int
	QPS         float64

	CertManager         bool
	CertificateValidity time.Duration
	ShutdownDelay       time.Duration
}

type server struct {
	Options
	*state.State

	certs    *certs.Manager
	auditLog *audit.Log
	auditor  *audit.Auditor
	journal  *journal.Writer
	records  *revisions.Keeper
	hooks    *drainingServer
	counts   countExporter

	admissionPolicies *admissionpolicy.Syncer
	// pod is how the Deployment places the replicas.
	pod atomic.Pointer[corev1.PodSpec]
	// sourcesRead is closed once the sources of the first policy have been waited for.
	sourcesRead chan struct{}
}

// Run serves until stop ends, and then drains.
func Run(stop context.Context, cluster kube.Cluster, o Options) error {
	log, stderr := startLogs(o.Stderr)
	defer stderr.Flush(time.Second)
	garbage.Replica.Keep()
	log.Info("starting", "version", o.Version, "namespace", cluster.Namespace, "uid", os.Getuid())

	// Admission and all that it reads go on past stop, until the drain is over.
	running, end := context.WithCancel(context.WithoutCancel(stop))
	defer end()
	group, ctx := errgroup.WithContext(running)
	background := func(run func(context.Context)) {
		group.Go(func() error { run(ctx); return nil })
	}

	s := &server{
		Options: o, State: state.New(ctx, cluster, log), auditLog: audit.NewLog(o.AuditLog, stderr),
		certs: certs.NewManager(certs.Options{
			Cluster: cluster, CertManager: o.CertManager, Validity: o.CertificateValidity, Log: log,
		}),
	}
	defer s.auditLog.Flush(2 * time.Second)
	s.auditor = audit.NewAuditor(ctx, s.auditLog, cluster.CoreV1())
	s.Workloads.AsReplica = true
	s.journal = journal.NewWriter(cluster, log)
	defer s.journal.Start()()
	s.setUpPolicies()
	s.pod.Store(pods.OwnDefault())
	s.counts.export(schedule.Summary{})
	if err := s.setUpWebhooks(); err != nil {
		return err
	}

	group.Go(func() error { return serveHTTP(ctx, "--health-address", o.HealthAddress, s.health()) })
	group.Go(func() error { return serveHTTP(ctx, "--metrics-address", o.MetricsAddress, s.metrics()) })
	background(s.certs.Run)
	background(s.followDeployment)
	background(s.Policies.Follow)
	background(func(ctx context.Context) { s.records.Run(ctx, cluster.MetadataOf(kube.ConfigMaps)) })
	background(s.Nodes.Run)
	background(func(ctx context.Context) {
		defer end()
		working, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(stop, func() {
			s.hooks.draining.Store(true)
			cancel()
		})()
		if !s.awaitCaches(working) {
			return
		}
		// The port opens only now: an answer from an empty cache would be wrong, where no answer is safe.
		group.Go(func() error { return s.hooks.serve(ctx, o.WebhookAddress, s.tlsConfig()) })
		background(s.admissionPolicies.Run)
		group.Go(func() error { s.beat(working); return nil })
		s.campaign(working)
		// The Service goes on sending requests here until it has heard that the pod is ending.
		log.Info("draining", "delay", o.ShutdownDelay.String())
		kube.Sleep(ctx, o.ShutdownDelay)
	})
	return group.Wait()
}

func (s *server) setUpPolicies() {
	s.admissionPolicies = &admissionpolicy.Syncer{
		Cluster: s.Cluster, Log: s.Log, Policy: s.Policy, Own: s.pod.Load, IsCurrent: s.Policies.IsCurrent,
		Wake: kube.NewSignal(), GateChanged: kube.NewSignal(),
	}
	s.PolicyChanged, s.sourcesRead = s.admissionPolicies.Wake.Raise, make(chan struct{})
	s.records = revisions.NewKeeper(s.Policies, revisions.KeeperOptions{
		CandidateChanged: s.Watch,
		Judge: func(ctx context.Context, edited, current *policy.Policy) []string {
			select {
			case <-s.sourcesRead:
			case <-ctx.Done():
			}
			return impact.Judge(ctx, s.State, edited, current)
		},
		Nodes: func(ctx context.Context) iter.Seq[*corev1.Node] {
			ctx, cancel := context.WithTimeout(ctx, state.SourceWait/2)
			defer cancel()
			s.Nodes.Await(ctx, func() bool { return s.Nodes.Serves(policy.None()) })
			return forecast.All(s.Nodes)
		},
	})
}

// awaitCaches waits for all that admission reads: the policy and, for a
// limited time, its sources and the check of an edit.
func (s *server) awaitCaches(ctx context.Context) bool {
	s.Policies.AwaitSynced(ctx)
	s.Watch()
	s.AwaitSources(ctx, policy.None())
	close(s.sourcesRead)
	limited, cancel := context.WithTimeout(ctx, state.SourceWait)
	defer cancel()
	s.records.AwaitChecked(limited)
	s.AwaitSources(ctx, policy.None())
	s.certs.AwaitReady(ctx)
	return ctx.Err() == nil
}

func (s *server) tlsConfig() *tls.Config {
	// HTTP/2 would pin each API server to one replica, and is open to rapid resets.
	return &tls.Config{
		GetCertificate: s.certs.GetCertificate, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
	}
}

func (s *server) setUpWebhooks() error {
	_, portText, err := net.SplitHostPort(s.WebhookAddress)
	port, _ := strconv.Atoi(portText)
	if err != nil || port < 1 || port > 65535 {
		return fmt.Errorf("--webhook-address %q is not HOST:PORT", s.WebhookAddress)
	}
	stale := &staleness{nodes: s.Cluster.MetadataOf(kube.Nodes), cache: s.Nodes}
	s.hooks = newDrainingServer(webhook.Options{
		Policy: s.Policy, World: s.World, SealKeys: s.certs.SealKeys, Log: s.Log, Replaced: stale.replaced,
		State: func() *metav1.StatusDetails { return s.replicaState().Details() },
		Audit: s.audit,
		Review: func(ctx context.Context, proposed, current *policy.Policy) impact.Review {
			defer garbage.Hurry()()
			return impact.Preview(ctx, s.State, proposed, current, s.pod.Load())
		},
	}, s.certs.Entry)
	return nil
}

func (s *server) audit(r audit.Record) {
	r = r.Under(s.Policy())
	s.records.Record(r)
	s.journal.Record(r)
	s.auditor.Record(r)
}

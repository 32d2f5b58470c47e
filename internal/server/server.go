// Package server wires up "taintkeeper serve", and starts and stops its parts in order.
package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/taintkeeper/taintkeeper/certs"
	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/linequeue"
	"github.com/taintkeeper/taintkeeper/internal/nodecache"
	"github.com/taintkeeper/taintkeeper/internal/sources"
	"github.com/taintkeeper/taintkeeper/internal/store"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/webhook"
)

// sourceWait is how long a starting replica waits for its sources. Without the
// wait it would admit nodes with every source frozen; without the limit a source
// could keep it unready.
const sourceWait = 3 * time.Second

// Options are the flags of serve.
type Options struct {
	WebhookAddress, HealthAddress, MetricsAddress string
	AuditLog                                      io.Writer

	Backfill    bool
	Concurrency int
	QPS         float64

	CertManager         bool
	CertificateValidity time.Duration
	ShutdownDelay       time.Duration
}

type server struct {
	Options
	cluster kube.Cluster
	log     *slog.Logger

	keeper   *certs.Keeper
	policies *store.Store
	nodes    *nodecache.Cache
	sources  *sources.Set
	auditor  *audit.Auditor
	hooks    *drainingServer
	backfill atomic.Pointer[backfill.Backfill]

	serving atomic.Bool
}

// Run serves until stop ends, and then drains.
func Run(stop context.Context, cluster kube.Cluster, log *slog.Logger, o Options) error {
	// Admission and all that it reads go on past stop, until the drain is over.
	running, end := context.WithCancel(context.WithoutCancel(stop))
	defer end()
	group, ctx := errgroup.WithContext(running)
	background := func(run func(context.Context)) {
		group.Go(func() error { run(ctx); return nil })
	}

	auditLog := audit.NewLog(o.AuditLog, linequeue.New(os.Stderr, func(error) {}))
	defer auditLog.Flush(2 * time.Second)
	s := &server{
		Options: o, cluster: cluster, log: log,
		keeper:   certs.NewKeeper(certs.Options{Cluster: cluster, CertManager: o.CertManager, Validity: o.CertificateValidity, Log: log}),
		policies: store.New(cluster, log),
		nodes:    nodecache.New(cluster.CoreV1().Nodes()),
		auditor:  audit.NewAuditor(ctx, auditLog, cluster.CoreV1()),
	}
	s.sources = sources.NewSet(ctx, cluster, log, s.replan)
	s.policies.Subscribe(func(p *policy.Policy) {
		s.sources.Use(p)
		s.nodes.Use(p)
		s.replan()
	})
	if err := s.setUpWebhooks(); err != nil {
		return err
	}

	group.Go(func() error { return serveHTTP(ctx, "--health-address", o.HealthAddress, s.health()) })
	group.Go(func() error { return serveHTTP(ctx, "--metrics-address", o.MetricsAddress, metricsHandler()) })
	background(s.keeper.Run)
	background(s.policies.Follow)
	background(s.policies.KeepStatus)
	background(func(ctx context.Context) { s.nodes.Run(ctx, kube.LogFailures(log, "cannot watch nodes")) })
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
		group.Go(func() error { return s.hooks.Start(ctx) })
		s.serving.Store(true)
		s.runBackfill(working)
		// The Service goes on sending requests here until it has heard that the pod is ending.
		log.Info("draining", "delay", o.ShutdownDelay.String())
		kube.Sleep(ctx, o.ShutdownDelay)
		s.hooks.closeUnused()
	})
	return group.Wait()
}

func (s *server) replan() {
	if b := s.backfill.Load(); b != nil {
		b.Replan()
	}
}

func (s *server) awaitCaches(ctx context.Context) bool {
	for !s.keeper.Ready() || !s.policies.Synced() {
		if !kube.Sleep(ctx, 10*time.Millisecond) {
			return false
		}
	}
	s.sources.Await(ctx, sourceWait)
	return ctx.Err() == nil
}

func (s *server) setUpWebhooks() error {
	host, portText, err := net.SplitHostPort(s.WebhookAddress)
	port, _ := strconv.Atoi(portText)
	if err != nil || port < 1 || port > 65535 {
		return fmt.Errorf("--webhook-address %q is not HOST:PORT", s.WebhookAddress)
	}
	s.hooks = &drainingServer{}
	s.hooks.Server = ctrlwebhook.NewServer(ctrlwebhook.Options{
		Host: host, Port: port,
		TLSOpts: []func(*tls.Config){func(config *tls.Config) {
			config.GetCertificate, config.MinVersion = s.keeper.GetCertificate, tls.VersionTLS12
			config.GetConfigForClient = s.hooks.noteConnection
			// HTTP/2 would pin each API server to one replica, and is open to rapid resets.
			config.NextProtos = []string{"http/1.1"}
		}},
	})
	webhook.Register(s.hooks, webhook.Options{
		Policy: s.policies.Policy, Sources: s.sources, SealKeys: s.keeper.SealKeys, Audit: s.auditor.Record, Log: s.log,
		Preview: func(ctx context.Context, proposed *policy.Policy) []string {
			return forecast.Preview(ctx, proposed, s.nodes, s.sources)
		},
	})
	return nil
}

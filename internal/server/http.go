package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
)

func (s *server) health() http.Handler {
	probe := func(check func() error) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = io.WriteString(w, "ok\n")
		}
	}
	mux := http.NewServeMux()
	mux.Handle("/healthz", probe(func() error { return nil }))
	mux.Handle("/readyz", probe(s.readiness))
	return mux
}

// readiness stays nil whatever the API server or a source does later: a replica can still answer from memory.
func (s *server) readiness() error {
	switch {
	case s.hooks.draining.Load():
		return errors.New("shutting down")
	case !s.certs.Ready():
		return errors.New("waiting for the certificate")
	case !s.hooks.listening.Load():
		return errors.New("waiting for the policy and its sources")
	default:
		return nil
	}
}

func (s *server) metrics() http.Handler {
	// The default registry has the Go runtime's and the process's.
	gatherers := prometheus.Gatherers{ctrlmetrics.Registry, prometheus.DefaultGatherer}
	mux := http.NewServeMux()
	page := promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{})
	mux.HandleFunc("/metrics", func(w http.ResponseWriter, r *http.Request) {
		metrics.SetBool(metrics.Ready, s.readiness() == nil)
		metrics.SetBool(metrics.PolicyPaused, s.Policy().Paused)
		metrics.SourcesFailing.Set(float64(s.Sources.Failing()))
		metrics.PolicyStaleness.Set(s.Policies.Staleness().Seconds())
		metrics.AuditBacklog.Set(float64(s.auditLog.Size()))
		page.ServeHTTP(w, r)
	})
	return mux
}

func serveHTTP(ctx context.Context, flag, address string, handler http.Handler) error {
	server := &http.Server{
		Addr: address, Handler: handler, ReadTimeout: 10 * time.Second,
		IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader, ConnState: new(strangers).track,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}

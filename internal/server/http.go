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
)

func (s *server) health() http.Handler {
	listening := s.hooks.StartedChecker()
	probe := func(check func(*http.Request) error) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if err := check(r); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = io.WriteString(w, "ok\n")
		}
	}
	mux := http.NewServeMux()
	mux.Handle("/healthz", probe(func(*http.Request) error { return nil }))
	// Once ready, a replica stays so whatever the API server or a source does: it can still answer from memory.
	mux.Handle("/readyz", probe(func(r *http.Request) error {
		switch {
		case s.hooks.draining.Load():
			return errors.New("shutting down")
		case !s.keeper.Ready():
			return errors.New("waiting for the certificate")
		case !s.serving.Load():
			return errors.New("waiting for the policy cache")
		default:
			return listening(r)
		}
	}))
	return mux
}

func metricsHandler() http.Handler {
	// The default registry has the Go runtime's and the process's.
	gatherers := prometheus.Gatherers{ctrlmetrics.Registry, prometheus.DefaultGatherer}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{}))
	return mux
}

func serveHTTP(ctx context.Context, flag, address string, handler http.Handler) error {
	server := &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}

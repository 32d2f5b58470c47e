package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/taintkeeper/taintkeeper/internal/server"
)

func newServeCommand(flags *clusterFlags) *cobra.Command {
	var o server.Options
	var auditLog string
	var pace *paceFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the webhooks and, in the elected leader, backfill",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.CertificateValidity < 3*time.Second {
				return errors.New("--certificate-validity must be at least 3s")
			}
			if err := pace.check(); err != nil {
				return err
			}
			o.Concurrency, o.QPS = pace.concurrency, pace.qps
			cluster, err := flags.connect()
			if err != nil {
				return err
			}
			if o.AuditLog = cmd.OutOrStdout(); auditLog != "-" {
				// It stays open until the process ends, and is not buffered.
				if o.AuditLog, err = os.OpenFile(auditLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
					return fmt.Errorf("--audit-log: %w", err)
				}
			}
			// A log collector that goes away must not take admission with it.
			signal.Ignore(syscall.SIGPIPE)
			log := slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
			slog.SetDefault(log)
			klog.SetSlogLogger(log)
			ctrllog.SetLogger(logr.FromSlogHandler(log.Handler()))
			log.Info("starting", "version", buildVersion(), "namespace", cluster.Namespace, "uid", os.Getuid())
			return server.Run(cmd.Context(), cluster, log, o)
		},
	}
	f := cmd.Flags()
	f.StringVar(&o.WebhookAddress, "webhook-address", ":9443", "HOST:PORT for the webhooks")
	f.StringVar(&o.HealthAddress, "health-address", ":8081", "HOST:PORT for /healthz and /readyz")
	f.StringVar(&o.MetricsAddress, "metrics-address", ":8080", "HOST:PORT for /metrics")
	f.StringVar(&auditLog, "audit-log", "-", "File to append audit records to; - is standard output")
	f.BoolVar(&o.Backfill, "backfill", true, "Stand for leader, and backfill while elected")
	f.BoolVar(&o.CertManager, "cert-manager", false, "Serve cert-manager's certificate instead of a self-managed one")
	f.DurationVar(&o.CertificateValidity, "certificate-validity", 30*24*time.Hour, "Lifetime of a self-managed serving certificate")
	f.DurationVar(&o.ShutdownDelay, "shutdown-delay", 5*time.Second, "How long to go on answering after SIGTERM")
	pace = addPaceFlags(cmd)
	return cmd
}

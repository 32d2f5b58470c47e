package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/server"
)

func newServeCommand(flags *clusterFlags) *cobra.Command {
	var o server.Options
	var auditLog string
	var pace *paceFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the webhooks and, in the elected leader, backfill",
		Long: `This is what the chart's pods run. It answers the API server's questions about Node writes.
One replica is elected leader, and also brings existing nodes in line with the policy.`,
		Args: cobra.NoArgs,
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
			o.AuditLog = cmd.OutOrStdout()
			if auditLog != "-" {
				o.AuditLog, err = audit.OpenFile(auditLog)
				if err != nil {
					return fmt.Errorf("--audit-log: %w", err)
				}
			}
			o.Stderr, o.Version = cmd.ErrOrStderr(), buildVersion()
			return server.Run(cmd.Context(), cluster, o)
		},
	}
	f := cmd.Flags()
	f.StringVar(&o.WebhookAddress, "webhook-address", ":9443", "HOST:PORT for the webhooks")
	f.StringVar(&o.HealthAddress, "health-address", ":8081", "HOST:PORT for /healthz and /readyz")
	f.StringVar(&o.MetricsAddress, "metrics-address", ":8080", "HOST:PORT for /metrics")
	f.StringVar(&auditLog, "audit-log", "-", "File to append audit records to; - is standard output")
	f.BoolVar(&o.Backfill, "backfill", true,
		"Backfill while elected as leader; otherwise the leader only reports what is due")
	f.BoolVar(&o.CertManager, "cert-manager", false, "Serve cert-manager's certificate instead of a self-managed one")
	f.DurationVar(&o.CertificateValidity, "certificate-validity", 30*24*time.Hour,
		"Lifetime of a self-managed serving certificate")
	f.DurationVar(&o.ShutdownDelay, "shutdown-delay", 5*time.Second, "How long to go on answering after SIGTERM")
	pace = addPaceFlags(cmd)
	return cmd
}

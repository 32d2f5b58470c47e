// Package metrics declares what taintkeeper exports to Prometheus. No metric has
// a label per node or user, so their number does not grow with the cluster.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
)

var factory = promauto.With(ctrlmetrics.Registry)

// The metrics. Their help texts describe them.
var (
	Decisions         = counters("decisions_total", "Admission decisions, dry runs aside.", "decision")
	AdmissionDuration = factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "taintkeeper_admission_duration_seconds", Help: "Time to answer an admission review.",
		Buckets: prometheus.ExponentialBuckets(0.000125, 2, 15),
	}, []string{"webhook"})

	Nodes = gauges("nodes",
		"Nodes by state, as the leader sees them. Due nodes are not yet as the policy says.", "state")
	RuleNodes = factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "taintkeeper_rule_nodes", Help: "A rule's nodes in each state that has any, as the leader sees them.",
	}, []string{"rule", "state"})
	Plans     = counter("backfill_plans_total", "Times that backfill has planned a node.")
	Touches   = counters("backfill_touches_total", "Touches by backfill.", "result", "done", "failed")
	Evictions = counters("drain_evictions_total", "Evictions that drains asked for.", "result", "done", "refused")
	Leader    = gauge("leader", "1 on the replica that runs backfill.")

	Ready          = gauge("ready", "1 while this replica answers admission requests.")
	ReplicasWanted = gauge("replicas_wanted", "Replicas that the Deployment asks for.")

	RefusedCalls = counters("refused_calls_total",
		"Calls to the webhook port that were not read: with no secret (404), too large (413) or too many (503).",
		"code", "404", "413", "503")

	PolicyStaleness = gauge("policy_staleness_seconds",
		"Time since this replica last confirmed its policy with the API server.")
	PolicyReloadErrors = counter("policy_reload_errors_total",
		"Versions of the policy ConfigMap that could not be loaded.")
	PolicyValid     = gauge("policy_valid", "1 while the policy ConfigMap is the policy in force.")
	TeamPolicyValid = gauges("team_policy_valid",
		"0 while a team's ConfigMap is invalid, unconfirmed or deleted.", "team")
	PolicyPaused   = gauge("policy_paused", "1 while the policy is paused.")
	SourcesFailing = gauge("sources_failing", "Sources that cannot be read.")

	CertificateExpiry = factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "taintkeeper_certificate_expiry_timestamp_seconds",
		Help: "When the serving certificate and its CA expire.",
	}, []string{"certificate"})
	// CertificateRenewal has no series until the time is known.
	CertificateRenewal = factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "taintkeeper_certificate_renewal_timestamp_seconds",
		Help: "When the serving certificate is to be renewed.",
	}, nil)
	CertificateReady = gauge("certificate_ready", "1 while the serving certificate is valid and is being renewed.")

	AuditBacklog = gauge("audit_backlog_bytes", "Audit records that wait for their destination.")
	AuditDropped = counter("audit_dropped_total",
		"Audit records lost to a blocked destination. A denial is lost only if standard error is blocked too.")
)

func counter(name, help string) prometheus.Counter {
	return factory.NewCounter(prometheus.CounterOpts{Name: "taintkeeper_" + name, Help: help})
}

func gauge(name, help string) prometheus.Gauge {
	return factory.NewGauge(prometheus.GaugeOpts{Name: "taintkeeper_" + name, Help: help})
}

// counters starts every series at 0, or rate() would miss its first event.
func counters(name, help, label string, values ...string) *prometheus.CounterVec {
	vec := factory.NewCounterVec(prometheus.CounterOpts{Name: "taintkeeper_" + name, Help: help}, []string{label})
	for _, value := range values {
		vec.WithLabelValues(value)
	}
	return vec
}

func gauges(name, help, label string, values ...string) *prometheus.GaugeVec {
	vec := factory.NewGaugeVec(prometheus.GaugeOpts{Name: "taintkeeper_" + name, Help: help}, []string{label})
	for _, value := range values {
		vec.WithLabelValues(value)
	}
	return vec
}

// SetBool sets a gauge to 1 or 0.
func SetBool(g prometheus.Gauge, on bool) {
	if on {
		g.Set(1)
	} else {
		g.Set(0)
	}
}

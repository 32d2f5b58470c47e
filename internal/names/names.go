// Package names holds the names that the chart and the binary must agree on.
//
// They do not vary with the Helm release: every installation would share the
// ledger annotations, so a cluster can hold only one.
package names

const (
	// App names the Service, ServiceAccount, Deployment, both webhook
	// configurations and the leader's Lease.
	App = "taintkeeper"
	// Namespace is where taintkeeper is installed unless told otherwise.
	Namespace = "taintkeeper-system"
	// PodSelector selects the replicas, and not the backfill Jobs.
	PodSelector = "app.kubernetes.io/name=taintkeeper,app.kubernetes.io/component=webhook"

	// PolicyConfigMap is written by admins.
	PolicyConfigMap = "taintkeeper-policy"
	// StatusConfigMap is written by taintkeeper.
	StatusConfigMap = "taintkeeper-status"
	// Secret holds the seal key and the self-managed certificates.
	Secret = "taintkeeper-certs"
	// CertManagerSecret is written by cert-manager.
	CertManagerSecret = "taintkeeper-tls"
	// EvictionLease records when a running node last got a NoExecute taint.
	EvictionLease = "taintkeeper-eviction"
)

// Annotations on Nodes.
const (
	// Prefix starts every annotation and taint key of ours.
	Prefix = "taintkeeper.io/"
	// Ledger holds what taintkeeper owns, overwrote and has released.
	Ledger = Prefix + "ledger"
	// Protected lists the protected taints in a form that the lock's CEL can search.
	Protected = Prefix + "protected"
	// Seal proves to the validating webhook that the mutating one wrote the ledger.
	Seal = Prefix + "seal"
	// Touch asks the mutating webhook for everything that is due. It is never stored.
	Touch = Prefix + "touch"
)

// PendingTaint is the key of the gate's taint.
const PendingTaint = Prefix + "pending"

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

	// Birth names the MutatingAdmissionPolicy that gives new nodes their taints during an outage, and its binding.
	Birth = "taintkeeper-birth"
	// Gate names the ValidatingAdmissionPolicy that keeps new nodes closed during an outage, and its binding.
	Gate = "taintkeeper-gate"

	// TolerationPolicy names the ValidatingAdmissionPolicy that refuses pods, and its binding.
	TolerationPolicy = App
	// TolerationWarnings names the one that only warns, and its binding.
	TolerationWarnings = App + "-warnings"

	// LockFailure is in the API server's error when the lock refuses a write because no replica answers.
	LockFailure = `failed calling webhook "lock.taintkeeper.io"`

	// PolicyConfigMap is written by admins.
	PolicyConfigMap = "taintkeeper-policy"
	// StatusConfigMap is written by taintkeeper.
	StatusConfigMap = "taintkeeper-status"
	// HistoryConfigMap is where earlier releases kept the last good policies.
	HistoryConfigMap = "taintkeeper-history"
	// JournalConfigMap holds the latest audit records.
	JournalConfigMap = "taintkeeper-journal"
	// MainRevisions starts the name of the ControllerRevision that holds the main policy in force.
	MainRevisions = "taintkeeper-policy-"
	// TeamRevisions does the same for a team's.
	TeamRevisions = "taintkeeper-team-"
	// Secret holds the seal key and the self-managed certificates.
	Secret = "taintkeeper-certs"
	// CertManagerSecret is written by cert-manager.
	CertManagerSecret = "taintkeeper-tls"
	// HeartbeatLease records when the API server last reached a replica, and the outages before that.
	HeartbeatLease = "taintkeeper-heartbeat"
	// PlaceLease lets one process at a time give a node a place.
	PlaceLease = "taintkeeper-places"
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
	// Guarded lists, for the same CEL, the patterns of the taints whose addition a guard restricts.
	Guarded = Prefix + "guarded"
	// Seal proves to the validating webhook that the mutating one wrote the ledger.
	Seal = Prefix + "seal"
	// Touch asks the mutating webhook for everything that is due. It is never stored.
	Touch = Prefix + "touch"
	// Probe marks a dry run by which a command questions a replica. It is never stored.
	Probe = Prefix + "probe"
)

// Annotations on the policy ConfigMap.
const (
	// Confirm holds the hash of a policy that the editor has confirmed.
	Confirm = Prefix + "confirm"
	// Paused pauses the policy without changing its text.
	Paused = Prefix + "paused"
)

// Annotations for the generated admission policies.
const (
	// AdmissionPolicies is on the ClusterRole, and holds the chart's values for them.
	AdmissionPolicies = Prefix + "admission-policies"
	// GeneratedFrom is on the gate and the birth policy, and holds the ID of the policy that they follow.
	GeneratedFrom = Prefix + "generated-from"
)

// Team is the label of a team's ControllerRevision, and User an annotation of Events.
const (
	Team = Prefix + "team"
	User = Prefix + "user"
)

// LockProbe is the touch of a dry run that the mutating webhook passes on, so that the lock answers it.
const LockProbe = "probe-lock"

// PendingTaint is the key of the taint that a kubelet may register with, to
// keep its node closed until the webhook has seen it.
const PendingTaint = Prefix + "pending"

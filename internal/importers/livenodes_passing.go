package importers

import (
	"maps"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
)

// veryNew is the age below which a node may still be starting.
const veryNew = time.Hour

var (
	passingWords = regexp.MustCompile(`(?i)(^|[-_./=])(not-?ready|unready|startup|starting|initializing|uninitialized|pending|bootstrap|booting|` +
		`upgrade|upgrading|draining|drain|reboot|repair|terminating|maintenance|unhealthy|fence|fenced|fencing|quorum|failover|io-error|offline|degraded)($|[-_./:=])`)
	timestamp = regexp.MustCompile(`^(1\d{9}|20\d\d-\d\d-\d\d.*)$`)
)

// whyPassing says why a taint looks as if something will take it off again, or returns "". A rule would put it back for good.
// peers are the nodes of the pools that its carriers are in.
func whyPassing(t corev1.Taint, carriers []string, nodes map[string]*corev1.Node, peers []string) string {
	all := func(names []string, test func(*corev1.Node) bool) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return !test(nodes[name]) })
	}
	// A saved list does not say when it was made, so ages count back from the last thing that it shows.
	var latest time.Time
	for _, node := range nodes {
		latest = times.Latest(latest, node.CreationTimestamp.Time, pods.NodeReady(node).LastHeartbeatTime.Time)
	}
	isNew := func(node *corev1.Node) bool {
		return !node.CreationTimestamp.IsZero() && latest.Sub(node.CreationTimestamp.Time) < veryNew
	}
	if len(peers) == 0 || len(peers) == len(carriers) {
		peers = slices.Collect(maps.Keys(nodes))
	}
	switch {
	case taint.Passing(t.Key) || passingWords.MatchString(taint.Text(t)):
		return "its name says so"
	case timestamp.MatchString(t.Value):
		return "its value is a time"
	case all(carriers, isNew) && !all(peers, isNew):
		return "only very new nodes have it"
	case all(carriers, isOutOfService):
		return "only nodes that are cordoned, starting or not ready have it"
	default:
		return ""
	}
}

func isOutOfService(node *corev1.Node) bool {
	return node.Spec.Unschedulable || taint.Starting(node.Spec.Taints) || pods.NodeIsDown(node)
}

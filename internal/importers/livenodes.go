package importers

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Nodes returns rules that would change no taint on these nodes. A taint that
// every node of a pool has is given to the pool. One that nearly all have is given to the pool but for the others,
// and any other to nodes by name.
// preferred names labels to group by before any other.
func Nodes(nodes map[string]*corev1.Node, seen Seen, preferred []string) *Document {
	d, carriers, byLabel := &Document{Seen: seen}, map[corev1.Taint][]string{}, pools{}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		node := nodes[name]
		for key, value := range node.Labels {
			if byLabel[key] == nil {
				byLabel[key] = map[string][]string{}
			}
			byLabel[key][value] = append(byLabel[key][value], name)
		}
		for _, t := range node.Spec.Taints {
			t.TimeAdded = nil
			if owner := ownerOf(t, node); owner != "" {
				d.LeaveTo(owner, t)
				if mayBeOwn(t.Key) {
					d.Warnf(
						"%s is not imported, since its key belongs to %s; if you set it yourself, add a rule for it",
						taint.IDOf(t), owner)
				}
			} else {
				carriers[t] = append(carriers[t], name)
			}
		}
	}

	for _, key := range preferred {
		if byLabel[key] == nil {
			d.Warnf("no node has the label %s, which is to name a pool", plaintext.Quote(key))
		}
	}
	keys := byLabel.keys(preferred)
	rules := map[string]*Rule{}
	for _, t := range slices.SortedFunc(maps.Keys(carriers),
		func(a, b corev1.Taint) int { return cmp.Compare(taint.Text(a), taint.Text(b)) }) {
		doubt := whyPassing(t, carriers[t], nodes, byLabel.peers(carriers[t], keys))
		if doubt != "" {
			d.Warnf("review %s: it may be temporary, since %s. Its rule has mode: "+
				"Warn; delete that line to keep the taint on", taint.Text(t), doubt)
		}
		cover := byLabel.cover(carriers[t], keys, seen == AllNodes && len(carriers[t]) == len(nodes))
		for _, r := range d.widen(cover, t, byLabel.gaps(cover[len(cover)-1].NodeNames, carriers[t], keys), nodes) {
			if doubt != "" {
				r.Mode = "Warn"
			}
			id := fmt.Sprint(r.Selection)
			if rules[id] == nil {
				rules[id] = &r
			}
			rules[id].Taints = append(rules[id].Taints, policy.DeclaredTaint{Taint: t})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(rules)) {
		d.Add(*rules[id])
	}
	return d
}

func ownerOf(t corev1.Taint, node *corev1.Node) string {
	claimant := taint.Claimant(node.Annotations, taint.IDOf(t))
	_, onGKE := node.Labels["cloud.google.com/gke-nodepool"] // It taints Arm and Windows nodes itself.
	isOwnLabel := slices.Contains(platformLabels, t.Key) && !onGKE
	if taint.IsOwnRole(t.Key) || isOwnLabel {
		return claimant
	}
	return cmp.Or(taint.Owner(t.Key), claimant)
}

// platformLabels are keys that Kubernetes uses only for labels, and that admins like to use for taints too.
var platformLabels = []string{
	corev1.LabelArchStable, corev1.LabelOSStable, "beta.kubernetes.io/arch",
	"beta.kubernetes.io/os", "node.kubernetes.io/os",
	corev1.LabelInstanceTypeStable, corev1.LabelTopologyZone, corev1.LabelTopologyRegion, corev1.LabelHostname,
}

// mayBeOwn reports whether an admin may have set a lasting taint with a key that belongs to another system.
func mayBeOwn(key string) bool {
	return taint.Owner(key) != "" && !taint.Passing(key) &&
		!strings.HasPrefix(key, "node-role.") && key != corev1.TaintNodeOutOfService
}

// veryNew is the age below which a node may still be starting.
const veryNew = time.Hour

var (
	passingWords = regexp.MustCompile(`(?i)(^|[-_./=])(not-?ready|unready|startup|starting|initializing|` +
		`uninitialized|pending|bootstrap|booting|upgrade|upgrading|draining|drain|reboot|repair|` +
		`terminating|maintenance|unhealthy|fence|fenced|fencing|quorum|failover|io-error|offline|degraded)($|[-_./:=])`)
	timestamp = regexp.MustCompile(`^(1\d{9}|20\d\d-\d\d-\d\d.*)$`)
)

// whyPassing says why a taint looks as if something will take it off again, or returns "".
// A rule would put it back for good. peers are the nodes of the pools that its carriers are in.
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
	case all(carriers, func(node *corev1.Node) bool { return ledgerSaysPassing(t, node) }):
		return "taintkeeper is going to take it off"
	case taint.Passing(t.Key) || passingWords.MatchString(taint.Text(t)):
		return "its name suggests that"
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

// ledgerSaysPassing reports whether a taint is timed, or comes from a rule that waits or rolls on the node.
func ledgerSaysPassing(t corev1.Taint, node *corev1.Node) bool {
	l := ledger.Read(node)
	entry := l.Entries[taint.IDOf(t)]
	for _, record := range l.Rules {
		if record.Rule == entry.Rule {
			return true
		}
	}
	return entry.Timer.Ends()
}

func isOutOfService(node *corev1.Node) bool {
	return node.Spec.Unschedulable || taint.Starting(node.Spec.Taints) || pods.NodeIsDown(node)
}

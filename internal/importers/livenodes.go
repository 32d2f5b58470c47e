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
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Nodes returns rules that would change no taint on these nodes. A taint that
// every node of a pool has is given to the pool, and otherwise to nodes by name.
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
		for _, r := range byLabel.cover(carriers[t], keys, seen == AllNodes && len(carriers[t]) == len(nodes)) {
			for _, gap := range byLabel.gaps(r.NodeNames, carriers[t], keys) {
				d.Warnf("%s is given by name, since %s", taint.Text(t), gap)
			}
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

// pools maps a label's key, and then its value, to the nodes that have it.
type pools map[string]map[string][]string

var poolLike = regexp.MustCompile(`(?i)pool|group|role|dedicated|workload|accelerator`)

// keys returns the labels that may name a pool, the likeliest first. Zone,
// architecture and the like are left out: that they line up with a taint is chance.
func (p pools) keys(preferred []string) []string {
	keys := slices.Concat(preferred, []string{taint.KarpenterPoolLabel}, taint.NodeGroupLabels)
	for _, key := range slices.Sorted(maps.Keys(p)) {
		if poolLike.MatchString(key) && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// cover selects exactly the given nodes, which are in order. areAll is whether the cluster is known to have no others.
func (p pools) cover(carriers, keys []string, areAll bool) []Rule {
	lacks := func(node string) bool { _, has := slices.BinarySearch(carriers, node); return !has }
	covered := map[string]bool{}
	var rules []Rule
	for _, key := range keys {
		for _, value := range slices.Sorted(maps.Keys(p[key])) {
			members := p[key][value]
			if slices.ContainsFunc(members, lacks) ||
				!slices.ContainsFunc(members, func(node string) bool { return !covered[node] }) {
				continue
			}
			for _, node := range members {
				covered[node] = true
			}
			name := value
			if value == "" || value == "true" {
				name = key[strings.LastIndexByte(key, '/')+1:]
			}
			rules = append(rules, Rule{Name: name, Selection: Selection{NodeSelector: key + "=" + value}})
		}
	}
	switch rest := slices.DeleteFunc(slices.Clone(carriers), func(node string) bool { return covered[node] }); {
	case len(rest) == 0:
		return rules
	case areAll && len(carriers) > 1:
		return []Rule{{Name: "all-nodes", Selection: Selection{AllNodes: true}}}
	default:
		name := strings.ReplaceAll(plaintext.Some(rest, 1), " ", "-")
		return append(rules, Rule{Name: name, Selection: Selection{NodeNames: rest}})
	}
}

// each calls visit for the likeliest pool of each of some nodes, once a pool.
func (p pools) each(nodes, keys []string, visit func(label string, members []string)) {
	left := sets.New(nodes...)
	for _, key := range keys {
		for _, value := range slices.Sorted(maps.Keys(p[key])) {
			if members := p[key][value]; left.HasAny(members...) {
				left.Delete(members...)
				visit(key+"="+value, members)
			}
		}
	}
}

// peers returns the members of the pools that some nodes are in.
func (p pools) peers(nodes, keys []string) (all []string) {
	p.each(nodes, keys, func(_ string, members []string) { all = append(all, members...) })
	return all
}

// gaps says, for each pool that some of the named nodes are in, which of
// its nodes are not among the carriers of a taint.
func (p pools) gaps(named, carriers, keys []string) (all []string) {
	p.each(named, keys, func(label string, members []string) {
		lacking := sets.List(sets.New(members...).Delete(carriers...))
		all = append(all, fmt.Sprintf("only %d of the %d nodes with %s have it; it is missing on %s",
			len(members)-len(lacking), len(members), label, plaintext.Some(lacking, 5)))
	})
	return all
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

func isOutOfService(node *corev1.Node) bool {
	return node.Spec.Unschedulable || taint.Starting(node.Spec.Taints) || pods.NodeIsDown(node)
}

package importers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Nodes returns rules that would change no taint on these nodes. A taint that
// every node of a pool has is given to the pool, and otherwise to nodes by name.
// preferred names labels to group by before any other.
func Nodes(nodes map[string]*corev1.Node, preferred []string) *Document {
	d, carriers, byLabel := &Document{}, map[corev1.Taint][]string{}, pools{}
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
			} else {
				carriers[t] = append(carriers[t], name)
			}
		}
	}

	keys := byLabel.keys(preferred)
	rules := map[string]*Rule{}
	for _, t := range slices.SortedFunc(maps.Keys(carriers), func(a, b corev1.Taint) int { return cmp.Compare(taint.Text(a), taint.Text(b)) }) {
		doubt := whyPassing(t, carriers[t], nodes, byLabel.peers(carriers[t], keys))
		if doubt != "" {
			d.Warnf("review %s: it may be passing, since %s. Its rule has mode: Warn; delete that line to keep the taint on", taint.Text(t), doubt)
		}
		for _, r := range byLabel.cover(carriers[t], keys, len(nodes)) {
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
	if taint.IsOwnRole(t.Key) {
		return claimant
	}
	return cmp.Or(taint.Owner(t.Key), claimant)
}

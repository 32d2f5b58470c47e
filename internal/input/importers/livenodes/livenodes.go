// Package livenodes proposes a policy from the taints that nodes have today.
package livenodes

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/input/importers"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// pools maps a label's key, and then its value, to the nodes that have it.
type pools map[string]map[string][]string

// Import returns rules that would change no taint on these nodes. A taint that
// every node of a pool has is given to the pool, and otherwise to nodes by name.
// preferred names labels to group by before any other.
func Import(nodes map[string]*corev1.Node, preferred []string) *importers.Document {
	carriers, others, byLabel := map[corev1.Taint][]string{}, map[string]bool{}, pools{}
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
			if owner := cmp.Or(taint.Owner(t.Key), taint.Claimant(node.Annotations, taint.IDOf(t))); owner != "" {
				others[fmt.Sprintf("Left to %s: %s", owner, taint.IDOf(t))] = true
			} else {
				carriers[t] = append(carriers[t], name)
			}
		}
	}

	keys := byLabel.keys(preferred)
	rules := map[string]*importers.Rule{}
	for _, t := range slices.SortedFunc(maps.Keys(carriers), func(a, b corev1.Taint) int { return cmp.Compare(taint.Text(a), taint.Text(b)) }) {
		for _, r := range byLabel.cover(carriers[t], keys, len(nodes)) {
			id := fmt.Sprint(r.Selection)
			if rules[id] == nil {
				rules[id] = &r
			}
			rules[id].Taints = append(rules[id].Taints, taint.Declared{Taint: t})
		}
	}
	d := &importers.Document{Notes: slices.Sorted(maps.Keys(others))}
	for _, id := range slices.Sorted(maps.Keys(rules)) {
		d.Add(*rules[id])
	}
	return d
}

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

// cover selects exactly the given nodes, which are in order.
func (p pools) cover(carriers, keys []string, total int) []importers.Rule {
	lacks := func(node string) bool { _, has := slices.BinarySearch(carriers, node); return !has }
	covered := map[string]bool{}
	var rules []importers.Rule
	for _, key := range keys {
		for _, value := range slices.Sorted(maps.Keys(p[key])) {
			members := p[key][value]
			if slices.ContainsFunc(members, lacks) || !slices.ContainsFunc(members, func(node string) bool { return !covered[node] }) {
				continue
			}
			for _, node := range members {
				covered[node] = true
			}
			name := value
			if value == "" || value == "true" {
				name = key[strings.LastIndexByte(key, '/')+1:]
			}
			rules = append(rules, importers.Rule{Name: name, Selection: importers.Selection{NodeSelector: key + "=" + value}})
		}
	}
	switch rest := slices.DeleteFunc(slices.Clone(carriers), func(node string) bool { return covered[node] }); {
	case len(rest) == 0:
		return rules
	case len(carriers) == total && total > 1:
		return []importers.Rule{{Name: "all-nodes", Selection: importers.Selection{AllNodes: true}}}
	default:
		name := strings.ReplaceAll(plaintext.Some(rest, 1), " ", "-")
		return append(rules, importers.Rule{Name: name, Selection: importers.Selection{NodeNames: rest}})
	}
}

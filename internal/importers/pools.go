package importers

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// This file selects the nodes that have a taint, by their pools where it can.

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
			rules = append(rules, ruleOfPool(key+"="+value))
		}
	}
	switch rest := slices.DeleteFunc(slices.Clone(carriers), func(node string) bool { return covered[node] }); {
	case len(rest) == 0:
		return rules
	case areAll && len(carriers) > 1:
		return []Rule{{Name: "all-nodes", Selection: Selection{AllNodes: true}}}
	default:
		return append(rules, ruleOfNodes(rest))
	}
}

func ruleOfPool(label string) Rule {
	key, name, _ := strings.Cut(label, "=")
	if name == "" || name == "true" {
		name = key[strings.LastIndexByte(key, '/')+1:]
	}
	return Rule{Name: name, Selection: Selection{NodeSelector: label}}
}

func ruleOfNodes(names []string) Rule {
	return Rule{Name: strings.ReplaceAll(plaintext.Some(names, 1), " ", "-"), Selection: Selection{NodeNames: names}}
}

// peers returns the members of the likeliest pool of each of some nodes.
func (p pools) peers(nodes, keys []string) (all []string) {
	left := sets.New(nodes...)
	for _, key := range keys {
		for _, value := range slices.Sorted(maps.Keys(p[key])) {
			if members := p[key][value]; left.HasAny(members...) {
				left.Delete(members...)
				all = append(all, members...)
			}
		}
	}
	return all
}

// gap is a pool of which only some nodes have a taint.
type gap struct {
	label            string
	members, lacking []string
	// spansPools is whether a node that lacks the taint is also in a pool where no node has it.
	spansPools bool
}

// gaps returns, for the named nodes, the pools in which the largest share has the taint.
func (p pools) gaps(named, carriers, keys []string) []gap {
	var all []gap
	left, have, untainted := sets.New(named...), sets.New(carriers...), sets.New[string]()
	for _, key := range keys {
		for _, value := range slices.Sorted(maps.Keys(p[key])) {
			members := p[key][value]
			if !have.HasAny(members...) {
				untainted.Insert(members...)
			} else if left.HasAny(members...) {
				lacking := slices.DeleteFunc(slices.Clone(members), have.Has)
				all = append(all, gap{label: key + "=" + value, members: members, lacking: lacking})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b gap) int {
		return len(a.lacking)*len(b.members) - len(b.lacking)*len(a.members)
	})
	var best []gap
	for _, g := range all {
		if left.HasAny(g.members...) {
			left.Delete(g.members...)
			g.spansPools = untainted.HasAny(g.lacking...)
			best = append(best, g)
		}
	}
	return best
}

// widen replaces names in the last rule by a pool's rule, where at most a tenth of the pool lacks the taint.
// That rule leaves those nodes out, so that it changes none.
func (d *Document) widen(rules []Rule, t corev1.Taint, gaps []gap, nodes map[string]*corev1.Node) []Rule {
	if len(gaps) == 0 {
		return rules
	}
	rules, named := rules[:len(rules)-1], sets.New(rules[len(rules)-1].NodeNames...)
	for _, g := range gaps {
		has := fmt.Sprintf("%d of the %d nodes with %s have", len(g.members)-len(g.lacking), len(g.members), g.label)
		lacking := plaintext.Some(g.lacking, 5)
		if g.spansPools || 10*len(g.lacking) > len(g.members) {
			d.Warnf("%s is given by name, since only %s it; it is missing on %s", taint.Text(t), has, lacking)
			continue
		}
		d.Warnf("%s %s, so its rule is for that pool but leaves out %s; "+
			"with only \"nodeSelector: %s\" it would add the taint there", has, taint.Text(t), lacking, g.label)
		rules = append(rules, g.rule(nodes))
		named.Delete(g.members...)
	}
	if named.Len() > 0 {
		rules = append(rules, ruleOfNodes(sets.List(named)))
	}
	return rules
}

// rule leaves nodes out by their host name label if it can, since a when is not known to the gate or the birth policy.
func (g gap) rule(nodes map[string]*corev1.Node) Rule {
	r, hosts := ruleOfPool(g.label), sets.New[string]()
	hostOf := func(name string) string { return nodes[name].Labels[corev1.LabelHostname] }
	for _, name := range g.lacking {
		hosts.Insert(hostOf(name))
	}
	leftOut := slices.DeleteFunc(slices.Clone(g.members), func(name string) bool { return !hosts.Has(hostOf(name)) })
	if hosts.Has("") || len(leftOut) > len(g.lacking) {
		r.When = fmt.Sprintf("!(node.metadata.name in ['%s'])", strings.Join(g.lacking, "', '"))
	} else {
		r.NodeSelector += fmt.Sprintf(",%s notin (%s)", corev1.LabelHostname, strings.Join(sets.List(hosts), ","))
	}
	return r
}

package importers

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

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

// gaps says, for each pool that some of the named nodes are in, which of its nodes are not among the carriers of a taint.
func (p pools) gaps(named, carriers, keys []string) (all []string) {
	p.each(named, keys, func(label string, members []string) {
		lacking := sets.List(sets.New(members...).Delete(carriers...))
		all = append(all, fmt.Sprintf("only %d of the %d nodes with %s have it; it is missing on %s",
			len(members)-len(lacking), len(members), label, plaintext.Some(lacking, 5)))
	})
	return all
}

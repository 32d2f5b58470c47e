package kubespray

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// The variables that bear on taints. No other is looked at, so a template or a
// vault value elsewhere in the inventory is no obstacle.
const (
	varTaints     = "node_taints"
	varNodeName   = "kube_override_hostname"
	varGPUEnabled = "nvidia_accelerator_enabled"
	varGPUNodes   = "nvidia_gpu_nodes"
	varPriority   = "ansible_group_priority"
)

var wantedVars = []string{varTaints, varNodeName, varGPUEnabled, varGPUNodes, varPriority}

// maxHosts is 20 times the nodes that a cluster may have.
const maxHosts = 100_000

type vars map[string]yamldoc.Value

// member is a host or a group.
type member struct {
	name    string
	parents []*member
	// inline variables stand in the inventory, and filed ones in host_vars or group_vars.
	inline, filed vars
	// depth is a group's longest distance from the group all, or 0 if not yet worked out.
	depth int
}

type inventory struct {
	Options
	hosts, groups map[string]*member
	// order holds the hosts as they first appear.
	order    []*member
	errs     *yamldoc.Errors
	warnings []string
}

func newInventory(o Options) *inventory {
	return &inventory{Options: o, hosts: map[string]*member{}, groups: map[string]*member{}, errs: &yamldoc.Errors{}}
}

func (inv *inventory) warnf(format string, args ...any) {
	inv.warnings = append(inv.warnings, fmt.Sprintf(format, args...))
}

func (inv *inventory) group(name string) *member {
	if inv.groups[name] == nil {
		inv.groups[name] = &member{name: name, inline: vars{}}
	}
	return inv.groups[name]
}

func (m *member) join(parent *member) {
	if parent.name != "all" && !slices.Contains(m.parents, parent) {
		m.parents = append(m.parents, parent)
	}
}

// ancestors returns every group that the member is in, the group all aside.
func (m *member) ancestors() []*member {
	found := slices.Clone(m.parents)
	for i := 0; i < len(found); i++ {
		for _, parent := range found[i].parents {
			if !slices.Contains(found, parent) {
				found = append(found, parent)
			}
		}
	}
	return found
}

// nest makes child a child of parent, unless that would close a circle.
func nest(child, parent *member) error {
	if child == parent || child.name == "all" || slices.Contains(parent.ancestors(), child) {
		return fmt.Errorf("group %s would contain itself", plaintext.Quote(child.name))
	}
	child.join(parent)
	return nil
}

func (m *member) level() int {
	if m.depth == 0 {
		m.depth = 1
		for _, parent := range m.parents {
			m.depth = max(m.depth, parent.level()+1)
		}
	}
	return m.depth
}

func (m *member) priority() int {
	v := m.inline[varPriority]
	if !v.Exists() {
		return 1
	}
	priority, err := strconv.Atoi(v.Text())
	if err != nil {
		v.Errorf("%s is %s, not a whole number", varPriority, plaintext.Quote(v.Text()))
	}
	return priority
}

// lookup follows Ansible's precedence, and returns the value and who defines it.
// From the highest: host_vars, the host's line, group_vars, the inventory's
// group variables. Among groups, the deeper wins, then the higher priority, then the later name.
func (inv *inventory) lookup(host *member, name string) (yamldoc.Value, *member) {
	groups := host.ancestors()
	slices.SortFunc(groups, func(a, b *member) int {
		return cmp.Or(b.level()-a.level(), cmp.Compare(b.priority(), a.priority()), cmp.Compare(b.name, a.name))
	})
	if len(groups) == 0 {
		groups = append(groups, inv.group("ungrouped"))
	}
	groups = append(groups, inv.group("all"))
	if v := host.filed[name].Or(host.inline[name]); v.Exists() {
		return v, host
	}
	for _, g := range groups {
		if v := g.filed[name]; v.Exists() {
			return v, g
		}
	}
	for _, g := range groups {
		if v := g.inline[name]; v.Exists() {
			return v, g
		}
	}
	return yamldoc.Value{}, nil
}

var (
	hostRange = regexp.MustCompile(`\[(\d*|[a-zA-Z]):(\d+|[a-zA-Z])(?::(\d+))?\]`)
	withPort  = regexp.MustCompile(`^((?:[^:\[\]]|\[[^\]]*\])+):\d+$`)
)

// addHosts adds the hosts of a pattern such as node[01:20]:22 to a group.
func (inv *inventory) addHosts(pattern string, to *member, set vars) error {
	names, err := expand(withPort.ReplaceAllString(pattern, "$1"))
	if err == nil && len(inv.hosts)+len(names) > maxHosts {
		err = errTooMany
	}
	if err != nil {
		return fmt.Errorf("host %s: %w", plaintext.Quote(pattern), err)
	}
	for _, name := range names {
		host := inv.hosts[name]
		if host == nil {
			host = &member{name: name, inline: vars{}}
			inv.hosts[name] = host
			inv.order = append(inv.order, host)
		}
		if to.name != "ungrouped" {
			host.join(to)
		}
		for key, value := range set {
			host.inline[key] = value
		}
	}
	return nil
}

var errTooMany = fmt.Errorf("the inventory has more than the limit of %d hosts", maxHosts)

func expand(pattern string) ([]string, error) {
	at := hostRange.FindStringSubmatchIndex(pattern)
	if at == nil {
		if pattern == "" || strings.ContainsAny(pattern, "[]{}=`\u00a0 \t") {
			return nil, errors.New("expected a name, with any range written as [01:20] or [a:f]")
		}
		return []string{pattern}, nil
	}
	parts := hostRange.FindStringSubmatch(pattern)
	items, err := rangeItems(cmp.Or(parts[1], "0"), parts[2], cmp.Or(parts[3], "1"))
	if err != nil {
		return nil, err
	}
	var names []string
	for _, item := range items {
		more, err := expand(pattern[:at[0]] + item + pattern[at[1]:])
		names = append(names, more...)
		if err != nil {
			return nil, err
		} else if len(names) > maxHosts {
			return nil, errTooMany
		}
	}
	return names, nil
}

func rangeItems(from, to, stride string) ([]string, error) {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	first, last := strings.Index(letters, from), strings.Index(letters, to)
	format := func(i int) string { return letters[i : i+1] }
	if first < 0 && last < 0 {
		var errFirst, errLast error
		first, errFirst = strconv.Atoi(from)
		last, errLast = strconv.Atoi(to)
		if errFirst != nil || errLast != nil || last-first > maxHosts {
			return nil, errTooMany
		}
		width := 0
		if from[0] == '0' {
			width = len(from)
		}
		format = func(i int) string { return fmt.Sprintf("%0*d", width, i) }
	}
	step, err := strconv.Atoi(stride)
	if err != nil || step < 1 || first < 0 || last < first {
		return nil, errors.New("a range runs upwards, from number to number or from letter to letter")
	}
	items := make([]string, (last-first)/step+1)
	for i := range items {
		items[i] = format(first + i*step)
	}
	return items, nil
}

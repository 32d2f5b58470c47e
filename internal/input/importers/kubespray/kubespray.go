// Package kubespray translates the node_taints of an Ansible inventory.
package kubespray

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/input/importers"
	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Options are the flags of the import.
type Options struct {
	// Authoritative also removes, from the inventory's nodes, taints that it does not list.
	Authoritative bool
	// SkipVaultFiles takes it on trust that encrypted files do not set taints.
	SkipVaultFiles bool
}

// impliedGroups are the groups that kubespray's playbooks add to an inventory.
var impliedGroups = []struct {
	name  string
	takes []string
}{
	{"kube_control_plane", []string{"kube-master"}},
	{"kube_node", []string{"kube-node"}},
	{"calico_rr", []string{"calico-rr"}},
	{"k8s_cluster", []string{"kube_node", "kube_control_plane", "calico_rr"}},
}

// Import reads an inventory folder, or one inventory file with the variables beside it.
func Import(path string, o Options) (*importers.Document, error) {
	var errs yamldoc.Errors
	inv := newInventory(&errs)
	folder, err := inv.readSources(path)
	if err != nil {
		return nil, err
	}
	used := map[*member]bool{inv.group("all"): true, inv.group("ungrouped"): true}
	for _, host := range inv.order {
		for _, implied := range impliedGroups {
			if host.in(implied.takes...) && !host.in(implied.name) {
				host.join(inv.group(implied.name))
			}
		}
		for _, group := range host.ancestors() {
			used[group] = true
		}
		err = errors.Join(err, inv.readVars(filepath.Join(folder, "host_vars"), host, o))
	}
	for group := range used {
		err = errors.Join(err, inv.readVars(filepath.Join(folder, "group_vars"), group, o))
	}
	d := inv.translate(path, o)
	d.Warnings = slices.Concat(unusedVars(filepath.Join(folder, "group_vars"), inv.groups), unusedVars(filepath.Join(folder, "host_vars"), inv.hosts))
	return d, errors.Join(err, errs.Err())
}

func (m *member) in(groups ...string) bool {
	return slices.ContainsFunc(m.ancestors(), func(group *member) bool { return slices.Contains(groups, group.name) })
}

func (inv *inventory) translate(path string, o Options) *importers.Document {
	var rules []*importers.Rule
	var nodes []string
	byKey, read := map[string]*importers.Rule{}, map[yamldoc.Value]importers.Taints{}
	give := func(node, name, key string, taints importers.Taints) {
		if byKey[key] == nil {
			byKey[key] = &importers.Rule{Name: name, Taints: taints}
			rules = append(rules, byKey[key])
		}
		byKey[key].NodeNames = append(byKey[key].NodeNames, node)
	}
	for _, host := range inv.order {
		if host.in("etcd", "bastion") && !host.in("k8s_cluster") {
			continue // It runs no kubelet.
		}
		node := inv.nodeName(path, host)
		nodes = append(nodes, node)
		list, from := inv.lookup(host, varTaints)
		if _, done := read[list]; !done {
			read[list] = readTaints(list, o)
		}
		taints := read[list]
		// Hosts that each list the same taints share a rule. A group keeps its own.
		switch {
		case len(taints) == 0:
		case from == host:
			give(node, node, taints.Key(), taints)
		default:
			give(node, from.name, "group "+from.name+taints.Key(), taints)
		}
		listsGPU := slices.ContainsFunc(taints, func(t taint.Declared) bool { return t.MatchTaint(&gpuTaint) })
		if inv.hasGPU(host) && !listsGPU {
			give(node, varGPUNodes, varGPUNodes, importers.Taints{{Taint: gpuTaint}})
		}
	}

	d := &importers.Document{}
	for _, r := range rules {
		d.Add(*r)
	}
	if o.Authoritative && len(nodes) == 0 {
		inv.errs.Add(path, 0, 0, "the inventory has no hosts for authoritative to cover")
	} else if o.Authoritative {
		d.Authoritative = &importers.Selection{NodeNames: nodes}
	}
	return d
}

var gpuTaint = corev1.Taint{Key: "nvidia.com/gpu", Effect: corev1.TaintEffectNoSchedule}

// hasGPU reports whether kubespray's own GPU role taints the host.
func (inv *inventory) hasGPU(host *member) bool {
	enabled, _ := inv.lookup(host, varGPUEnabled)
	listed, _ := inv.lookup(host, varGPUNodes)
	return listed.Exists() && literal(enabled) && enabled.Bool() && literal(listed) &&
		slices.ContainsFunc(listed.Items(), func(item yamldoc.Value) bool { return item.Text() == host.name })
}

var inventoryHostname = regexp.MustCompile(`^\{\{-?\s*inventory_hostname\s*-?\}\}$`)

func (inv *inventory) nodeName(path string, host *member) string {
	name := host.name
	v, _ := inv.lookup(host, varNodeName)
	if isDefault := v.IsNull() || v.Tag() == "!!str" && inventoryHostname.MatchString(strings.TrimSpace(v.Text())); !isDefault && literal(v) {
		name = v.Text()
	}
	// The kubelet registers under its host name in lower case.
	if name = strings.ToLower(name); len(validation.IsDNS1123Subdomain(name)) > 0 {
		inv.errs.Add(path, 0, 0, "host %s cannot be the name of a Node; set %s for it", yamldoc.Quote(name), varNodeName)
	}
	return name
}

func isTemplate(text string) bool {
	return strings.Contains(text, "{{") || strings.Contains(text, "{%")
}

// literal reports whether a value can be known without running Ansible.
func literal(v yamldoc.Value) bool {
	known := true
	switch {
	case v.Tag() == "!vault":
		v.Errorf("a vault value cannot be translated; decrypt a copy of the inventory")
		return false
	case v.IsScalar() && isTemplate(v.Text()):
		v.Errorf("the Jinja template %s cannot be translated; write out its result", yamldoc.Quote(v.Text()))
		return false
	case v.IsList():
		for _, item := range v.List() {
			known = literal(item) && known
		}
	case v.IsMap():
		for _, pair := range v.Pairs() {
			known = literal(pair.Value) && known
		}
	}
	return known
}

func readTaints(list yamldoc.Value, o Options) importers.Taints {
	if !literal(list) {
		return nil
	}
	if list.IsMap() {
		return taint.ReadList(list)
	}
	var taints importers.Taints
	for _, item := range list.Items() {
		if item.IsScalar() && strings.HasSuffix(strings.TrimSpace(item.Text()), "-") {
			checkRemoval(item, o)
			continue
		}
		for _, t := range taint.ReadItem(item) {
			if slices.ContainsFunc(taints, func(other taint.Declared) bool { return other.MatchTaint(&t.Taint) }) {
				item.Errorf("taint %s is listed twice", yamldoc.Quote(taint.IDOf(t.Taint).String()))
			}
			taints = append(taints, t)
		}
	}
	return taints
}

// checkRemoval lets a removal through only where authoritative will carry it out.
func checkRemoval(item yamldoc.Value, o Options) {
	text := strings.TrimSpace(item.Text())
	key := strings.TrimSuffix(text[:strings.IndexAny(text+"=", "=:")], "-")
	switch owner := taint.Owner(key); {
	case strings.Contains(text, ","):
		item.Errorf("%s mixes a removal with other taints; give each its own entry", yamldoc.Quote(text))
	case owner != "":
		item.Errorf("%s removes a taint of %s, which a policy never does; remove it with kubectl taint and delete this entry", yamldoc.Quote(text), owner)
	case !o.Authoritative:
		item.Errorf("%s removes a taint, which a rule cannot say; pass --authoritative to remove unlisted taints, or delete this entry", yamldoc.Quote(text))
	}
}

// Package kubespray translates the node_taints of an Ansible inventory.
package kubespray

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/importers"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Options are the flags of the import.
type Options struct {
	// Authoritative also removes, from the inventory's nodes, taints that it does not list.
	Authoritative bool
	// SkipVaultFiles takes it on trust that encrypted files do not set taints.
	SkipVaultFiles bool
}

// clusterGroup holds the hosts that kubespray makes nodes of.
const clusterGroup = "k8s_cluster"

// impliedGroups are the groups that kubespray's playbooks add to an inventory.
var impliedGroups = []struct {
	name  string
	takes []string
}{
	{"kube_control_plane", []string{"kube-master"}},
	{"kube_node", []string{"kube-node"}},
	{"calico_rr", []string{"calico-rr"}},
	{clusterGroup, []string{"kube_node", "kube_control_plane", "calico_rr", "k8s-cluster"}},
}

// Import reads an inventory folder, one inventory file with the variables beside it, or
// what ansible-inventory --list printed. The path "-" is stdin.
func Import(path string, stdin io.Reader, o Options) (*importers.Document, error) {
	inv := newInventory(o)
	folder, err := inv.readSources(path, stdin)
	var d *importers.Document
	if err == nil {
		nodes, guessed := inv.nodes()
		err = inv.readVarsOf(nodes, folder)
		d = inv.translate(path, nodes, guessed)
		d.Warnings = inv.warnings
	}
	err = errors.Join(err, inv.errs.Err())
	if err != nil {
		return nil, fmt.Errorf(
			"%w\nif Ansible accepts this inventory, let it do the reading: %s | taintkeeper import kubespray -",
			err, listCommand)
	}
	return d, nil
}

// nodes returns the hosts that kubespray taints. If there are none, it guesses which were meant.
func (inv *inventory) nodes() (nodes []*member, guessed bool) {
	for _, host := range inv.order {
		for _, implied := range impliedGroups {
			if host.in(implied.takes...) && !host.in(implied.name) {
				host.join(inv.group(implied.name))
			}
		}
	}
	nodes = slices.DeleteFunc(slices.Clone(inv.order), func(host *member) bool { return !host.in(clusterGroup) })
	if len(nodes) > 0 || len(inv.order) == 0 {
		return nodes, false
	}
	inv.warnf("no host is in %s, kube_node or kube_control_plane, so kubespray taints none; "+
		"every host is taken for a node, in rules with mode: Warn", clusterGroup)
	return slices.DeleteFunc(slices.Clone(inv.order), func(host *member) bool { return host.in("etcd", "bastion") }),
		true
}

func (m *member) in(groups ...string) bool {
	return slices.ContainsFunc(m.ancestors(), func(group *member) bool { return slices.Contains(groups, group.name) })
}

func (inv *inventory) translate(path string, hosts []*member, guessed bool) *importers.Document {
	var rules []*importers.Rule
	var nodes []string
	byKey, read := map[string]*importers.Rule{}, map[yamldoc.Value]importers.Taints{}
	// What kubespray never applied would change running nodes, so its rule only warns.
	give := func(node, name, key string, taints importers.Taints, applied bool) {
		mode := ""
		if guessed || !applied {
			mode = "Warn"
		}
		key += mode
		if byKey[key] == nil {
			byKey[key] = &importers.Rule{
				Name: name, Selection: importers.Selection{Mode: mode}, Class: importers.Class{Taints: taints},
			}
			rules = append(rules, byKey[key])
		}
		byKey[key].NodeNames = append(byKey[key].NodeNames, node)
	}
	for _, host := range hosts {
		list, from := inv.lookup(host, varTaints)
		if _, done := read[list]; !done {
			read[list] = inv.readTaints(list)
		}
		taints, hasGPU := read[list], inv.hasGPU(host)
		if len(taints) == 0 && !hasGPU && !inv.Authoritative {
			continue // Its name does not matter.
		}
		node := inv.nodeName(path, host)
		nodes = append(nodes, node)
		// Hosts that each list the same taints share a rule. A group keeps its own.
		switch {
		case len(taints) == 0:
		case from == host:
			give(node, node, taints.Key(), taints, list.IsList())
		default:
			give(node, from.name, "group "+from.name+taints.Key(), taints, list.IsList())
		}
		listsGPU := slices.ContainsFunc(taints, func(t policy.DeclaredTaint) bool { return t.MatchTaint(&gpuTaint) })
		if appliesGPU := listsGPU && list.IsList(); hasGPU && !appliesGPU {
			give(node, varGPUNodes, varGPUNodes, importers.Taints{{Taint: gpuTaint}}, true)
		}
	}

	d := &importers.Document{}
	for _, r := range rules {
		d.Add(*r)
	}
	if inv.Authoritative && len(nodes) == 0 {
		inv.errs.Add(path, 0, 0, "the inventory has no hosts for authoritative to cover")
	} else if inv.Authoritative {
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
	isDefault := v.IsNull() || v.Tag() == "!!str" && inventoryHostname.MatchString(strings.TrimSpace(v.Text()))
	if !isDefault && literal(v) {
		name = v.Text()
	}
	// The kubelet registers under its host name in lower case.
	name = strings.ToLower(name)
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		inv.errs.Add(path, 0, 0, "host %s cannot be the name of a Node; set %s for it",
			plaintext.Quote(name), varNodeName)
	}
	return name
}

package kubespray

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/importers"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

type tree map[string]string

func (files tree) save(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// read returns each node's taint keys.
func read(t *testing.T, files tree, o Options) (map[string]string, error) {
	document, err := Import(files.save(t), nil, o)
	if err != nil {
		return nil, err
	}
	return keysOf(t, document), nil
}

func keysOf(t *testing.T, document *importers.Document) map[string]string {
	_, err := document.YAML()
	require.NoError(t, err, "what imports must be valid")
	keys := map[string]string{}
	for _, rule := range document.Rules {
		for _, node := range rule.NodeNames {
			for _, one := range rule.Taints {
				keys[node] = strings.TrimSpace(keys[node] + " " + strings.TrimSuffix(taint.Text(one.Taint), ":NoSchedule"))
			}
		}
	}
	return keys
}

const ini = `; a comment
[kube_control_plane]
CP1 ansible_host=10.0.0.1  # ip=10.3.0.1
[etcd]
etcd1
[deep]
w[08:10:2]:22
[kube_node]
line node_taints="['line=1:NoSchedule', 'two:NoSchedule']"
filed node_taints="['line:NoSchedule']"
emptied
r[a:b] kube_override_hostname="{{ inventory_hostname }}"
alias kube_override_hostname=real
[kube_node:children]
deep
[deep:vars]
node_taints = [{'key': 'inline', 'effect': 'NoSchedule'}]
`

func TestAnsiblesPrecedence(t *testing.T) {
	got, err := read(t, tree{"inventory.ini": "\ufeff" + strings.ReplaceAll(ini, "\n", "\r\n")}, Options{})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"w08": "inline", "w10": "inline", "line": "line=1 two", "filed": "line"}, got)

	got, err = read(t, tree{
		"inventory.ini": ini, "README": "not an inventory", "ips.txt": "10.0.0.1",
		"group_vars/all/a.yml":       "node_taints: ['{{ overridden }}']\npassword: !vault x\nother: '{{ x }}'",
		"group_vars/k8s_cluster.yml": "node_taints: [implied:NoSchedule]\nnvidia_accelerator_enabled: true\nnvidia_gpu_nodes: [rb]",
		"group_vars/kube_node/1.yml": "node_taints: [early:NoSchedule]", "group_vars/kube_node/2.yaml": "node_taints: [late:NoSchedule]",
		"group_vars/deep":      "node_taints: [{key: deep, value: 007, effect: NO_SCHEDULE}]",
		"host_vars/filed.json": `{"node_taints": ["filed:NoSchedule"]}`, "host_vars/emptied/x.yml": "node_taints: []",
	}, Options{})
	require.NoError(t, err)
	require.Equal(t, map[string]string{
		"cp1": "implied", "w08": "deep=007", "w10": "deep=007", "line": "line=1 two", "filed": "filed", "ra": "late", "rb": "late nvidia.com/gpu", "real": "late",
	}, got)
}

func TestAYAMLInventory(t *testing.T) {
	got, err := read(t, tree{"hosts.yaml": `
all:
  hosts:
    own: {node_taints: [own:NoSchedule, "old:NoSchedule-"]}
  children:
    a: {hosts: {"n[1:2]": }, vars: {node_taints: [a:NoSchedule]}}
    b: {hosts: {n2: , n3: }, vars: {node_taints: [b:NoSchedule]}}
    A: {hosts: {n3: }, vars: {node_taints: [priority:NoSchedule], ansible_group_priority: 2}}
`}, Options{Authoritative: true})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"own": "own", "n1": "a", "n2": "b", "n3": "priority"}, got)
}

func TestWhatCannotBeTranslatedIsReported(t *testing.T) {
	vars := func(text string) tree { return tree{"hosts": "n", "group_vars/all.yml": "a: b\n" + text} }
	for want, files := range map[string]tree{
		"all.yml:2:15: the Jinja template":    vars(`node_taints: ["a={{ b }}:NoSchedule"]`),
		"all.yml:2:14: a vault value":         vars("node_taints: !vault x"),
		`all.yml:2:15: "a-" removes a taint`:  vars("node_taints: [a-]"),
		"n.yml:1: the file is encrypted":      {"hosts": "n", "host_vars/n.yml": "$ANSIBLE_VAULT;1.1;AES256\n00"},
		"hosts:2: the Jinja template":         {"hosts": "[g]\nn node_taints='{{ x }}'"},
		`hosts:1: taint "a=b" has no effect`:  {"hosts": `n node_taints="['a=b']"`},
		`hosts:4: group "a" would contain`:    {"hosts": "[a:children]\nb\n[b:children]\na"},
		"more than the limit of 100000 hosts": {"hosts": "n[0:999][0:999]"},
		"hosts:1: a dynamic inventory":        {"hosts": "#!/bin/sh"},
		"hosts.ini:1: a Markdown code fence":  {"hosts.ini": "```ini"},
		"holds a no-break space":              vars("\u00a0node_taints: [a:NoSchedule]"),
		"pool.inv:2: expected NAME=VALUE":     {"hosts": "n", "sub/pool.inv": "[g]\nn oops"},
		"hosts.toml:1: a TOML inventory":      {"hosts.toml": "[g.hosts.n]"},
		"cannot be the name of a Node":        {"hosts": "[kube_node]\nw_1 node_taints=\"['a:NoSchedule']\""},
		"holds no inventory file":             {"notes.md": ""},
	} {
		_, err := read(t, files, Options{})
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "ansible-inventory -i INVENTORY --list |")
	}
}

func TestWhatMayNotDoWhatWasMeantGetsAWarning(t *testing.T) {
	const hosts = "kube_node: {hosts: {n: }}\n"
	for want, files := range map[string]tree{
		"all.yml:2: node_taints is text":             {"h.yml": hosts, "group_vars/all.yml": "a: b\nnode_taints: a:NoExecute"},
		"all.yml:1: node_taints is a mapping":        {"h.yml": hosts, "group_vars/all.yml": "node_taints: {a: NoExecute}"},
		"hosts:2: node_taints is text to Ansible":    {"hosts": "[kube_node]\nn node_taints=['a:NoExecute']"},
		"hosts:4: node_taints is text to Ansible":    {"hosts": "[kube_node]\nn\n[all:vars]\nnode_taints=\"['a:NoExecute']\""},
		`all.yml:2: "node_taints" is also on line 1`: {"h.yml": hosts, "group_vars/all.yml": "node_taints: []\nnode_taints: []"},
		"old.ini is ignored":                         {"h.yml": hosts, "old.ini": "[g]\nn"},
		"a.ini is one of several":                    {"a.ini": "[kube_node]\nn", "b.ini": "m"},
		"vars.yml:1: Ansible does not take":          {"h.yml": hosts, "vars.yml": "node_taints: [a:NoSchedule]"},
		`h.yml:2: Ansible ignores "var" in a group`:  {"h.yml": hosts + "all: {var: {node_taints: []}}"},
		"group_vars is ignored":                      {"sub/h.yml": hosts, "sub/group_vars/all.yml": "a: b"},
		"notes.txt is ignored":                       {"h.yml": hosts, "notes.txt": "Ask the team first."},
		`hosts:2: kubespray ignores "Node_Taint"`:    {"hosts": "[kube_node]\nn Node_Taint=x"},
		"no host is in k8s_cluster":                  {"hosts": "n"},
	} {
		document, err := Import(files.save(t), nil, Options{})
		require.NoError(t, err, want)
		assert.Contains(t, strings.Join(document.Warnings, "\n"), want)
	}
}

func FuzzInventory(f *testing.F) {
	f.Add(ini, "node_taints: [a:NoSchedule]")
	f.Add("all:\n  children:\n    a: {hosts: {'n[a:c]': }}", "node_taints: {a: 'b:NoExecute'}")
	f.Add("[a:children]\na\nn[9:1]", "node_taints: &a [*a]")
	f.Fuzz(func(t *testing.T, hosts, vars string) {
		_, _ = read(t, tree{"hosts": hosts, "group_vars/all.yml": vars}, Options{Authoritative: true})
	})
}

func TestWhatKubesprayNeverAppliedOnlyWarns(t *testing.T) {
	for name, files := range map[string]tree{
		"text for a list":        {"hosts.ini": "[kube_node]\nw1\n", "group_vars/kube_node.yml": "node_taints: a:NoExecute"},
		"no host in the cluster": {"hosts.ini": "[web]\nw1\n", "group_vars/web.yml": "node_taints: ['a:NoExecute']"},
	} {
		document, err := Import(files.save(t), nil, Options{})
		require.NoError(t, err)
		require.Equal(t, "Warn", document.Rules[0].Mode, name)
		require.Empty(t, document.Reach(), name)
	}
}

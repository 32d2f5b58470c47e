package kubespray

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withCluster gives an inventory the group that kubespray's playbooks would, since ansible-inventory runs none.
const withCluster = "k8s_cluster: {children: {kube_node: , kube_control_plane: }}\n"

func TestTheResultIsWhatAnsibleLists(t *testing.T) {
	if _, err := exec.LookPath("ansible-inventory"); err != nil && os.Getenv("CI") == "" {
		t.Skip("ansible-core is not installed")
	}
	const workers = "kube_node: {hosts: {w1: , w2: }}\n" + withCluster
	list := func(key string) string { return "node_taints: ['" + key + ":NoSchedule']\n" }
	for name, files := range map[string]tree{
		"subfolders and other extensions, in order": {
			"00.yml": workers, "pools/a/gpu.yaml": "gpu: {hosts: {w2: }, vars: {" + list("first") + "}}",
			"pools/b.inv": "[gpu:vars]\nnode_taints=['second:NoSchedule']\n[gpu]\n", "z.txt": "[kube_node]\nw[3:4] node_taints=\"['line:NoSchedule']\"",
		},
		"what kubespray ignores in a folder": {
			"hosts.yaml": workers, "group_vars/all.yml": list("all"), "group_vars/old.yml": list("old"), "inventory.ini": "[old]\nw1",
			"hosts.bak": "[old]\nw1", "artifacts/hosts": "[old]\nw1", "credentials/key": "[old]\nw1", ".git/hosts": "[old]\nw1",
		},
		"hosts that are no nodes": {
			"hosts.yml": workers + "others: {hosts: {lb_01: , nfs1: }}", "group_vars/all.yml": list("all"), "host_vars/nfs1.yml": list("nfs"),
		},
		"what is no concern of taints": {
			"hosts.yml": workers + "gpu: {description: Fast, hosts: w1}", "vars.yml": "version: 1\nproxy: {port: 80}\nlist: [a]", "site.yml": "- hosts: all",
			"group_vars/gpu.yml": "a: 1\na: 2\nb: !unsafe '{{'\n" + list("lost") + "node_taints: [!unsafe 'kept:NoSchedule']", "emoji.yml": "all: {vars: {x: 😀}}",
		},
		"precedence": {
			"hosts.yml": workers + "a: {children: deep}\ndeep: {hosts: {w1: }}\nb: {hosts: {w1: , w2: }}", "host_vars/w2/x.yml": list("own"),
			"group_vars/deep.yml": list("deep"), "group_vars/b.yml": list("b"), "group_vars/k8s_cluster.yml": list("cluster"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := files.save(t)
			ansible := exec.CommandContext(t.Context(), "ansible-inventory", "-i", dir, "--list")
			// These two are from kubespray's ansible.cfg.
			ansible.Env = append(os.Environ(), "ANSIBLE_INVENTORY_IGNORE=~,.orig,.bak,.ini,.cfg,.retry,.pyc,.pyo,.creds,.gpg",
				"ANSIBLE_INVENTORY_IGNORE_REGEX=artifacts,credentials", "ANSIBLE_HOME="+t.TempDir(), "LC_ALL=C.UTF-8")
			listed, err := ansible.Output()
			require.NoError(t, err)
			want := taintsListed(t, listed)
			require.NotEmpty(t, want)

			for _, path := range []string{dir, "-"} {
				document, err := Import(path, bytes.NewReader(listed), Options{})
				require.NoError(t, err)
				assert.Equal(t, want, keysOf(t, document), path)
			}
		})
	}
}

var listedKey = regexp.MustCompile(`"(\w+):NoSchedule"`)

// taintsListed reads the output with none of the importer's code.
func taintsListed(t *testing.T, listed []byte) map[string]string {
	var output struct {
		Workers struct{ Hosts []string } `json:"kube_node"`
		Meta    struct {
			HostVars map[string]map[string]json.RawMessage
		} `json:"_meta"`
	}
	require.NoError(t, json.Unmarshal(listed, &output))
	keys := map[string]string{}
	for _, host := range output.Workers.Hosts {
		if found := listedKey.FindSubmatch(output.Meta.HostVars[host]["node_taints"]); found != nil {
			keys[host] = string(found[1])
		}
	}
	return keys
}

func TestAVaultValueInAListIsRefusedByItsHost(t *testing.T) {
	_, err := Import("-", strings.NewReader(`{"_meta": {"hostvars": {"n": {"node_taints": [{"__ansible_vault": "00"}]}}}, "kube_node": {"hosts": ["n"]}}`), Options{})
	require.ErrorContains(t, err, "<stdin>, host n: a vault value")
}

package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"
)

const header = "apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n"

func run(stdin string, args ...string) (string, error) {
	var out bytes.Buffer
	root := newRootCommand("/bin/kubectl-taintkeeper")
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.Execute()
	return out.String(), err
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestValidatePointsIntoAManifest(t *testing.T) {
	_, err := run(`kind: ConfigMap
metadata: {name: taintkeeper-policy}
data:
  policy.yaml: |
    apiVersion: taintkeeper.io/v1
    kind: TaintPolicy
    rulez: []
`, "validate", "-")
	require.EqualError(t, err, `<stdin>:7:5: unknown field "rulez"; did you mean "rules"? (in key policy.yaml)`)

	_, err = run("kind: ConfigMap\ndata: {p.yaml: x}\n---\n"+header, "validate", "-")
	require.ErrorContains(t, err, "<stdin>:4:1: a policy document cannot stand beside a ConfigMap")

	one := header + "rules: [{name: a, allNodes: true, labels: {a: b}}]"
	_, err = run("", "validate", file(t, one), file(t, one))
	require.ErrorContains(t, err, "may stand only once")
	_, err = run("", "validate", "--each", file(t, one), file(t, one))
	require.NoError(t, err)
}

const cluster = `kind: List
items:
- {kind: Node, metadata: {name: a, labels: {pool: gpu, karpenter.sh/nodepool: gpu}}, spec: {taints: [{key: stale, effect: NoSchedule}, {key: k, value: old, effect: NoSchedule}]}}
- {kind: Node, metadata: {name: b}, spec: {}}
- kind: Pod
  metadata: {name: "web-1\e[2J", namespace: shop, labels: {pod-template-hash: h}, ownerReferences: [{kind: ReplicaSet, name: web-h, controller: true}]}
  spec: {nodeName: b, tolerations: [{key: e, operator: Exists, tolerationSeconds: 30}]}
- {kind: Pod, metadata: {name: db, namespace: shop}, spec: {nodeName: b}}
- {kind: Pod, metadata: {name: done, namespace: shop}, spec: {nodeName: b}, status: {phase: Succeeded}}
`

func TestPlanOffline(t *testing.T) {
	policy := file(t, header+`rules:
- {name: gpu, nodeSelector: pool=gpu, taints: 'k=new:NoSchedule', labels: {x: "y"}}
- {name: drain, nodeNames: b, taints: 'e:NoExecute'}
- {name: wide, allNodes: true, taints: 'w:NoExecute'}
- {name: idle, nodeSelector: pool=none, taints: 'i:NoSchedule', protected: true, when: node.spec.unschedulabel}
authoritative: {allNodes: true}`)
	want := `authoritative
  - stale:NoSchedule  on 1 node: a
drain
  + e:NoExecute  on 1 node: b
gpu
  ~ k=new:NoSchedule (was k=old:NoSchedule)  on 1 node: a
  + label x=y  on 1 node: a
wide
  ! w:NoExecute (held)  on 2 nodes: a, b

Pods that would be evicted:
  shop Deployment/web: web-1\x1b[2J (after 30s)
  shop Pod/db: db

Workloads that could no longer be scheduled on any node:
  shop Pod/db: db

warning: 1 running node will get NoExecute, one every 10s; pods that do not tolerate it are evicted within their budgets
warning: rule "wide" is held: it would give NoExecute to 2 nodes, more than its maxEvictingNodes (1)
warning: rule "idle": when reads the unknown field 'unschedulabel' (at 1:10 of the expression)
warning: "idle" has a when but no maxNodes, so one bad condition could taint all of its nodes
warning: "idle" matches no node
warning: taints change on nodes of Karpenter NodePool "gpu", which was not compared: save nodepools with the nodes to have them compared
Policy HASH
2 of 2 nodes will change: 2 taints added, 2 taints removed, 2 taints held, 1 label changed
`
	asJSON, err := yaml.YAMLToJSON([]byte(cluster))
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(cluster, "\n", "\r\n"))
	require.NoError(t, err)
	for _, nodes := range []string{cluster, "\ufeff" + string(asJSON), utf16} {
		out, err := run(nodes, "plan", "-f", policy, "--nodes", "-", "--exit-code")
		require.Equal(t, exitChanges, err)
		require.Equal(t, want, regexp.MustCompile(`[0-9a-f]{16}`).ReplaceAllString(out, "HASH"))
	}
	for nodes, want := range map[string]string{"kind: List": "holds no Node", "```\n" + cluster: "1:1: a Markdown code fence", "{": "invalid YAML"} {
		_, err := run(nodes, "plan", "-f", policy, "--nodes", "-")
		assert.ErrorContains(t, err, want)
	}
}

func TestAuditFiltersAndPassesOverOtherLines(t *testing.T) {
	log := `not json
[pod/a] {"time":"2030-01-02T00:00:00Z","decision":"denied","node":"a","user":"x\u001b","requestUID":"1","changes":[{"taint":"k=v:NoSchedule","action":"remove","rule":"r"}]}
{"level":"ERROR","record":{"time":"2030-01-02T00:00:00Z","decision":"denied","node":"a","requestUID":"1"}}
{"time":"2030-01-01T00:00:00Z","decision":"mutated","node":"b","user":"y","padding":"` + strings.Repeat("x", 1<<20) + `"}
{"time":"2030-01-03T00:00`
	out, err := run(log, "audit", "-")
	require.NoError(t, err)
	require.Equal(t, `TIME                  DECISION  NODE  USER   CHANGES
2030-01-01T00:00:00Z  mutated   b     y      the ledger only
2030-01-02T00:00:00Z  denied    a     x\x1b  remove taint k=v:NoSchedule (r)
Passed over 2 lines with no audit record.
`, out)
	for filter, want := range map[string]string{"--taint=k": "a", "--taint=k:NO_SCHEDULE": "a", "--user=y": "b", "--since=2030-01-02": "a", "--until=2030-01-01T12:00:00Z": "b", "--decision=mutated": "b"} {
		out, err := run(log, "audit", "-", "-ojson", filter)
		require.NoError(t, err)
		assert.Equal(t, 1, strings.Count(out, `"node"`), filter)
		assert.Contains(t, out, `"node":"`+want+`"`, filter)
	}
}

func TestAnImportNamesTheTemplatesThatItPassesOver(t *testing.T) {
	for system, manifest := range map[string]string{
		"karpenter": "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: a}}",
		"capi":      "{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: a}, spec: {clusterName: c}}",
	} {
		folder := t.TempDir()
		template := filepath.Join(folder, "gpu.yaml.tftpl")
		require.NoError(t, os.WriteFile(template, []byte("taints: ${taints}"), 0o600))
		out, err := run("", "import", system, folder)
		require.ErrorContains(t, err, "has no file ending in .yaml")
		require.Contains(t, out, "warning: "+template+" is a template")

		require.NoError(t, os.WriteFile(filepath.Join(folder, "a.yaml"), []byte(manifest), 0o600))
		out, err = run("", "import", system, folder)
		require.NoError(t, err)
		require.Contains(t, out, "warning: "+template+" is a template")
	}
}

func TestImportKarpenter(t *testing.T) {
	out, err := run(`
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: gpu}
spec: {template: {spec: {taints: [{key: gpu, value: "true", effect: NoSchedule}], startupTaints: [{key: driver, effect: NoExecute}, {key: taintkeeper.io/pending, effect: NoSchedule}]}}}`, "import", "karpenter", "-")
	require.NoError(t, err)
	comments, out, _ := strings.Cut(out, header)
	require.Contains(t, comments, "\n# Left to taintkeeper itself: taintkeeper.io/pending:NoSchedule\n")
	require.Contains(t, comments, "warning: a node that registers without karpenter.sh/unregistered")
	require.Equal(t, `rules:
- name: gpu
  nodeSelector: karpenter.sh/nodepool=gpu
  taints:
  - gpu=true:NoSchedule
  - {key: driver, effect: NoExecute, propagation: OnInitialization}
  existing: Adopt
`, out)
}

func TestItIsAKubectlPlugin(t *testing.T) {
	out, err := run("", "plan", "--help")
	require.NoError(t, err)
	require.Contains(t, out, "kubectl taintkeeper plan [-f POLICY]")
}

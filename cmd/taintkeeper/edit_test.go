package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// folder makes files, and returns the folder's path with a slash.
func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir() + "/"
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(dir+name), 0o700))
		require.NoError(t, os.WriteFile(dir+name, []byte(text), 0o600))
	}
	return dir
}

const (
	gpuPolicy   = header + "rules:\n- {name: gpu, nodeSelector: pool=gpu, taints: 'gpu:NoSchedule', protected: true, allow: {groups: ops}}\n"
	casesHeader = "apiVersion: taintkeeper.io/v1\nkind: TaintPolicyTest\ncases:\n"
)

func TestFilesAreJoinedAndHashedAsTheConfigMapsKeys(t *testing.T) {
	rule := func(name string) string {
		return header + "rules: [{name: " + name + ", allNodes: true, taints: 'k=" + name + ":NoSchedule'}]"
	}
	stored, err := behavior.Language.Parse(policy.Files(&corev1.ConfigMap{Data: map[string]string{"a.yaml": rule("first"), "b.yaml": rule("last")}}))
	require.NoError(t, err)
	manifest, err := edit.Manifest(map[string][]byte{"a.yaml": []byte(rule("first")), "b.yaml": []byte(rule("last"))}, "taintkeeper-system")
	require.NoError(t, err)
	dir := folder(t, map[string]string{
		"z/a.yaml": rule("first"), "y/b.yaml": rule("last"), "manifest.yaml": string(manifest),
		"all/a.yaml": rule("first"), "all/b.yaml": rule("last"), "all/README.md": "", "all/kustomization.yaml": "x: y", "all/cases.yaml": casesHeader,
	})
	for _, args := range [][]string{{dir + "y/b.yaml", "-f", dir + "z/a.yaml"}, {dir + "y", dir + "z"}, {dir + "all"}, {dir + "manifest.yaml"}} {
		out, err := run(cluster, append([]string{"plan", "--nodes=-", "-f"}, args...)...)
		require.NoError(t, err)
		require.Contains(t, out, "+ k=last:NoSchedule  on 1 node: b")
		require.Contains(t, out, "Policy "+stored.Hash)
	}
}

func TestPlanAgainstAnotherPolicy(t *testing.T) {
	dir := folder(t, map[string]string{
		"old.yaml": gpuPolicy + "confirmAbove: 50%", "wider.yaml": strings.Replace(gpuPolicy, "ops", "[ops, dev]", 1) + "confirmAbove: 60%",
	})
	nodes := "{kind: Node, metadata: {name: a, labels: {pool: gpu}}, spec: {taints: [{key: gpu, effect: NoSchedule}]}}"
	out, err := run(nodes, "plan", "-f", dir+"wider.yaml", "--against", dir+"old.yaml", "--nodes=-", "--exit-code", "-ojson")
	require.Equal(t, exitChanges, err)
	var report impact.Report
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	require.Empty(t, report.Nodes)
	require.Equal(t, []impact.Weakened{{Rule: "gpu", Change: "also allows group dev", Nodes: []string{"a"}}}, report.Weakened)
	require.Equal(t, "it raises confirmAbove from 50% to 60%", report.ToConfirm[1])
}

func TestPlanShowsBudgetsDaemonSetsAndThePodsOfAHeldRule(t *testing.T) {
	workloads := cluster + `- {kind: Pod, metadata: {name: gpu-job, namespace: shop}, spec: {nodeName: a}}
- {kind: PodDisruptionBudget, metadata: {name: tight, namespace: shop}, spec: {selector: {}}, status: {disruptionsAllowed: 1}}
- {kind: PodDisruptionBudget, metadata: {name: loose, namespace: shop}, spec: {selector: {}}, status: {disruptionsAllowed: 3}}
- {kind: DaemonSet, metadata: {name: logs, namespace: sys}, spec: {template: {spec: {}}}}
- {kind: DaemonSet, metadata: {name: cni, namespace: sys}, spec: {template: {spec: {tolerations: [{operator: Exists}]}}}}
- {kind: DaemonSet, metadata: {name: driver, namespace: sys}, spec: {template: {spec: {nodeSelector: {pool: gpu}, tolerations: [{operator: Exists}]}}}}
`
	out, err := run(workloads, "plan", "--nodes=-", "-f", file(t, header+`rules:
- {name: one, nodeNames: b, taints: 'e:NoExecute', drain: false}
- {name: wide, allNodes: true, taints: 'w:NoExecute', drain: false}
- {name: move, nodeNames: a, labels: {pool: web}}`))
	require.NoError(t, err)
	require.Contains(t, out, `Pods that would be evicted if their rule were not held:
  shop Pod/gpu-job: gpu-job

Disruption budgets that would be broken:
  budget shop/tight allows 1, but NoExecute evicts 3 of its pods

DaemonSets that would be shut out:
  DaemonSet sys/logs is shut out of 1 node by e:NoExecute
  DaemonSet sys/driver is shut out of 1 node by a change of labels
`)
}

func TestValidateForPrograms(t *testing.T) {
	nearly := "kind: ConfigMap\nmetadata: {name: other}\n---\nkind: ConfigMap\nmetadata:\n  name: taintkeeper-policy-7h2k9\n  namespace: default\ndata: {p.yaml: " + strconv.Quote(gpuPolicy) + "}"
	out, err := run(nearly, "validate", "-", "--strict", "-ojson")
	require.Equal(t, exitCode(1), err)
	var v validation
	require.NoError(t, json.Unmarshal([]byte(out), &v))
	require.Equal(t, []any{false, 16, 6, 7}, []any{v.Valid, len(v.Policy), v.Warnings[0].Line, v.Warnings[1].Line})
	require.Contains(t, v.Warnings[0].Message, "disableNameSuffixHash: true")
	require.Contains(t, v.Warnings[1].Message, `write "namespace: taintkeeper-system"`)

	dir := folder(t, map[string]string{"a,b.yaml": header + "evictionInterval: 5%\nrules: []"})
	out, err = run("", "validate", dir, "-ogithub")
	require.Equal(t, exitCode(1), err)
	require.Equal(t, "::error file="+dir+`a%2Cb.yaml,line=3,col=19::invalid duration "5%25"; write a number and a unit, such as 30s, 15m, 12h or 7d`+"\n", out)
}

func TestRunningCases(t *testing.T) {
	path := file(t, gpuPolicy+`- {name: sick, allNodes: true, when: "node.status.conditions.exists(c, c.status == 'True')", taints: 'sick:NoExecute'}
- {name: fence, source: {apiVersion: x/v1, kind: M, nodeNameFrom: spec.node}, taints: 'fenced:NoSchedule'}
- {name: idle, nodeSelector: pool=none, taints: 'i:NoSchedule'}
guards: [{name: sec, taints: sec, restrict: Add, allow: {groups: 'system:serviceaccounts:sec'}}]`)
	const gpuNode = "node: {metadata: {name: a, labels: {pool: gpu}}}"
	out, err := run(casesHeader+`- name: passes
  node: {metadata: {name: a, labels: {pool: gpu, v: 1.10}}, status: {conditions: [{type: Sick, status: True}], capacity: {cpu: 4}}}
  objects: [{apiVersion: x/v1, kind: M, spec: {node: a}}]
  taints: ['gpu:NoSchedule', 'sick:NoExecute', 'fenced:NoSchedule']
  remove: [{taint: gpu, user: dev, allowed: false}, {taint: 'gpu:NoSchedule', user: ann, groups: ops, allowed: true}, {taint: sick, user: dev, allowed: true}]
  add: [{taint: 'sec:NoSchedule', user: dev, allowed: false}, {taint: 'sec:NoSchedule', user: 'system:serviceaccount:sec:x', allowed: true}]
- name: joining
  node: {metadata: {name: a, labels: {pool: gpu}}, spec: {taints: [{key: karpenter.sh/unregistered, effect: NoExecute}]}}
  remove: [{taint: gpu, user: dev, allowed: false}]
- {name: fails, `+gpuNode+`, taints: [], remove: [{taint: gpu, user: ann, groups: ops, allowed: false}]}`, "test", "-f", path, "-")
	require.Equal(t, exitCode(1), err)
	require.Equal(t, `ok    passes
ok    joining
FAIL  fails (<stdin>:13)
      expected the taints [], but the node has [gpu:NoSchedule]
      expected that ann may not remove gpu, but that is allowed
      gpu:NoSchedule is from rule "gpu"
No case reached: idle
3 cases, 1 failed
`, out)

	for text, want := range map[string]string{
		"- {name: x, " + gpuNode + "}": `<stdin>:4:3: case "x" checks nothing`,
		"- {name: x, " + gpuNode + ", remove: [{taint: tpu, user: a, allowed: false}]}": `removes "tpu", but node a has no such taint`,
		"- {name: x, " + gpuNode + ", remove: [{taint: gpu, user: a}]}":                 "allowed: true or false",
		"- {name: x, node: {metadata: {name: a, lables: {}}}, taints: []}":              `unknown field "lables"; did you mean "labels"?`,
		"": "the file has no cases",
	} {
		_, err := run(casesHeader+text, "test", "-f", path, "-")
		assert.ErrorContains(t, err, want)
	}
}

func TestAWarnRecordSaysThatNothingWasDone(t *testing.T) {
	record := `{"time":"2030-01-01T00:00:00Z","decision":"warned","node":"n","would":%q,"changes":[{"taint":"k:NoSchedule","action":"remove","rule":"r"}]}` + "\n"
	out, err := run(fmt.Sprintf(record+record, "deny", "change"), "audit", "-", "-ocsv")
	require.NoError(t, err)
	require.Contains(t, out, `"admitted, but a Warn rule would deny: remove taint k:NoSchedule (r)"`)
	require.Contains(t, out, `"not done, but a Warn rule would: remove taint k:NoSchedule (r)"`)
}

func TestTheExamplesPassTheirCases(t *testing.T) {
	t.Chdir("../..")
	cases, err := os.ReadFile("examples/tests/cases.yaml")
	require.NoError(t, err)
	command, _, _ := strings.Cut(string(cases), "\n")
	out, err := run("", strings.Fields(command)[2:]...)
	require.NoError(t, err, out)
	require.NotContains(t, out, "No case reached")
}

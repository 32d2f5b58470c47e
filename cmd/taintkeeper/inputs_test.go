package main

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPolicyInASubfolderIsNotPassedOver(t *testing.T) {
	web := header + "rules: [{name: web, nodeNames: w, taints: 'web:NoSchedule'}]"
	dir := folder(t, map[string]string{
		"web.YAML": web, "ml/gpu.yaml": gpuPolicy, ".git/old.yaml": web, "chart/values.yaml": "replicas: 2",
		"tests/cases.yaml": casesHeader + "- {name: c, node: {metadata: {name: w}}, taints: 'web:NoSchedule'}",
	})
	require.NoError(t, os.Symlink(dir, dir+"ml/loop"))
	for _, command := range []string{"validate", "test"} {
		_, err := run("", command, "-f", dir)
		require.ErrorContains(t, err, "ml/gpu.yaml is a policy in a subfolder; to have it read, name "+dir+"ml too,", command)
	}
	require.NoError(t, os.Remove(dir+"ml/loop"))
	out, err := run("", "validate", "-f", dir, "-f", dir+"ml/")
	require.NoError(t, err)
	require.Contains(t, out, "valid (gpu, web)")
	out, err = run("", "test", "-f", dir, "-f", dir+"ml")
	require.NoError(t, err)
	require.Contains(t, out, "1 case, 0 failed")
}

func TestWhatIsNotReadAsItIsMeantIsRefused(t *testing.T) {
	huge, policy := file(t, ""), file(t, gpuPolicy)
	require.NoError(t, os.Truncate(huge, 3<<30))
	nodes := file(t, `{"kind": "NodeList", "items": [{"metadata": {"name": "n"}}]}`)
	cases := casesHeader + "- {name: c, node: {metadata: {name: w}}, taints: []}\n"
	within := func(name, text string) string { return folder(t, map[string]string{"p.yaml": gpuPolicy, name: text}) }
	for want, args := range map[string][]string{
		`mixed.yaml:2:7: kind is "TaintPolicyTest"`:    {"validate", "-f", within("mixed.yaml", cases+"---\n"+header+"rules: []")},
		"typo.yaml is a policy in a subfolder":         {"validate", "-f", within("sub/typo.yaml", "kind: Taintpolicy\nrules: []")},
		"holds only test cases":                        {"validate", "-f", folder(t, map[string]string{"cases.yaml": cases})},
		"holds test cases":                             {"validate", file(t, cases)},
		"is a table":                                   {"plan", "-f", policy, "--nodes", file(t, "NAME   STATUS\nn1     Ready\n")},
		"expected an age":                              {"audit", "--since=-2h"},
		"but not --node":                               {"audit", "--gaps", "--node=n"},
		`"taintkeeper release" for a rule's taint`:     {"taint", "n", "a:NoSchedule-"},
		"the last argument: ":                          {"release", "n", "a:Nope"},
		"the node comes first":                         {"release", "example.com/a", "n"},
		`a cluster named "nope"`:                       {"import", "capi", "--cluster-name=nope", file(t, "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: prod}}")},
		huge + " is larger than the limit of 64 MiB":   {"validate", huge},
		huge + " is larger than the limit of 2048 MiB": {"plan", "-f", policy, "--nodes", huge},
		"is larger than the limit":                     {"import", "kubespray", huge},
		"it is a Table":                                {"plan", "-f", policy, "--nodes", nodes, "--pods", file(t, `{"kind": "Table", "apiVersion": "meta.k8s.io/v1", "rows": [{}]}`)},
		"kubectl cluster-info dump":                    {"plan", "-f", policy, "--nodes", file(t, "{}\n==== START logs for container c of pod default/p ====\n")},
		`"pod/a/b/c" is not NODE`:                      {"explain", "pod/a/b/c"},
		"--selector is empty":                          {"taint", "-l", "", "a:NoSchedule", "--server=https://127.0.0.1:1"},
		"--for is empty":                               {"release", "n", "a", "--for="},
	} {
		_, err := run("", args...)
		assert.ErrorContains(t, err, want)
	}
}

func TestCtrlCEndsAuditWithNoPartialAnswer(t *testing.T) {
	endless, _ := io.Pipe()
	ctx, interrupt := context.WithCancel(t.Context())
	root := newRootCommand("taintkeeper")
	root.SetArgs([]string{"audit", "-"})
	root.SetIn(endless)
	interrupt()
	require.ErrorIs(t, root.ExecuteContext(ctx), exitInterrupted)
}

const workloadDump = `kind: List
items:
- kind: Node
  metadata: {name: g, labels: {pool: gpu}, managedFields: [{manager: doctor, fieldsV1: {"f:spec": {"f:taints": {}}}}, {manager: other, fieldsV1: {}}]}
  spec: {taints: [{key: example.com/repair, effect: NoSchedule}]}
- {kind: RuntimeClass, metadata: {name: kata}, scheduling: {tolerations: [{key: nvidia.com/gpu, operator: Exists}]}}
- {kind: DaemonSet, metadata: {name: idle, namespace: shop}, spec: {template: {spec: {tolerations: [{operator: Exists}]}}}}
- {kind: DaemonSet, metadata: {name: exporter, namespace: shop}, spec: {template: {spec: {serviceAccountName: exporter, tolerations: [{operator: Exists}]}}}}
- {kind: Deployment, metadata: {name: boxed, namespace: shop}, spec: {replicas: 0, template: {spec: {runtimeClassName: kata}}}}
- {kind: CronJob, metadata: {name: train, namespace: shop}, spec: {jobTemplate: {spec: {template: {spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}}}}}}
- {kind: Job, metadata: {name: done, namespace: shop}, spec: {template: {spec: {tolerations: [{operator: Exists}]}}}, status: {conditions: [{type: Complete, status: "True"}]}}
`

func TestPlanShowsWhoWouldBeRefusedOrLockedOut(t *testing.T) {
	const idle = "- {name: idle, nodeSelector: pool=none, taints: 'idle:NoSchedule'}\n"
	before, nodes := header+"rules:\n"+idle, file(t, workloadDump)
	after := file(t, before+`- {name: typo, nodeSelector: pool=gup, taints: 'typo:NoSchedule'}
- {name: gpu, nodeSelector: pool=gpu, taints: 'nvidia.com/gpu:NoSchedule', toleratedBy: {serviceAccounts: shop/exporter}}
guards: [{name: ours, taints: 'example.com/*', allow: {groups: ops}}]`)
	out, err := run("", "plan", "-f", after, "--against", file(t, before), "--nodes", nodes)
	require.NoError(t, err)
	require.Equal(t, []string{"CronJob/train", "DaemonSet/idle", "Deployment/boxed"}, regexp.MustCompile(`\w+/\w+\b`).FindAllString(
		strings.Join(regexp.MustCompile(`(?m)\S+: no pod now$`).FindAllString(out, -1), " "), -1))
	require.Contains(t, out, `(RuntimeClass "kata" adds the toleration)`)
	require.Contains(t, out, `guard "ours" may lock "doctor" out of example.com/repair:NoSchedule: it allows group ops (on g)`)
	require.Equal(t, []string{`"typo" matches no node`}, regexp.MustCompile(`\S+ matches no node`).FindAllString(out, -1))

	out, err = run("", "plan", "-f", after, "--against", file(t, header+"guards: [{name: old, taints: 'example.com/repair', allow: {groups: ops}}]"), "--nodes", nodes)
	require.NoError(t, err)
	require.NotContains(t, out, "may lock")

	out, err = run("", "explain", "deployments.apps/shop/boxed", "-f", after, "--nodes", nodes)
	require.NoError(t, err)
	require.Contains(t, out, "Deployment shop/boxed selects 1 node. Taints keep it off 1.")
	require.Contains(t, out, "example.com/repair:NoSchedule")
}

func TestExplainCountsTheTaintsThatAProposedPolicyWouldGive(t *testing.T) {
	saved := file(t, `kind: List
items:
- {kind: Node, metadata: {name: a, labels: {pool: gpu}}, spec: {taints: [{key: stale, effect: NoSchedule}]}}
- {kind: Pod, metadata: {name: p, namespace: shop}}`)
	policy := file(t, header+"rules: [{name: gpu, nodeSelector: pool=gpu, taints: 'fresh:NoSchedule', absent: stale}]")
	out, err := run("", "explain", "pod/shop/p", "-f", policy, "-f", policy, "--nodes", saved)
	require.NoError(t, err)
	require.Contains(t, out, "fresh:NoSchedule")
	require.NotContains(t, out, "stale")
}

package integration

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cleanup"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const pending = "taintkeeper.io/pending:NoSchedule"

func render(args ...string) (string, error) {
	return cluster.Output(exec.Command(filepath.Join(cluster.Root(), "hack", "render.sh"), args...))
}

func TestTheChartRendersTheSameAndDoesNotDrift(t *testing.T) {
	h := shared(t)
	first, err := render()
	require.NoError(t, err)
	require.Equal(t, strings.TrimSpace(h.Read(filepath.Join(cluster.Root(), "deploy", "install.yaml"))), first, `run "make manifests"`)
	require.NotContains(t, first, "caBundle")
	require.NotContains(t, first, "kind: ConfigMap")

	// What a GitOps controller does: apply again, and see whether anything would change.
	_, err = h.Cluster.Kubectl(strings.ReplaceAll(first, "9443", fmt.Sprint(h.WebhookPort)), "diff", "--server-side", "-f-")
	require.NoError(t, err)
	require.Contains(t, h.Kubectl("kustomize", filepath.Join(cluster.Root(), "deploy")), "lock.taintkeeper.io")

	everything := []string{"--set=backfill.job.enabled=true,backfill.cronJob.enabled=true,networkPolicy.enabled=true,metrics.dashboard.enabled=true",
		"--set=lock.exemptGroups={a},podLabels.a=b,webhook.labels.a=b", `--set-string=webhook.annotations.admissions\.enforcer/disabled=true`,
		"--set-file=policy=" + filepath.Join(cluster.Root(), "examples", "gpu.yaml")}
	full, err := render(everything...)
	require.NoError(t, err)
	again, _ := render(everything...)
	require.Equal(t, full, again)
	_, warnings, err := cluster.Streams(h.KubectlCommand(strings.ReplaceAll(full, "9443", fmt.Sprint(h.WebhookPort)),
		"apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f-"))
	require.NoError(t, err)
	require.NotContains(t, warnings, "PodSecurity")
	h.Run(0, "validate", h.Write("rendered.yaml", full))

	onHost, err := render("--set=hostNetwork=true,webhook.port=10260,metrics.serviceMonitor.enabled=true,metrics.prometheusRule.enabled=true")
	require.NoError(t, err)
	for _, want := range []string{"hostPort: 10260", "--webhook-address=:10260", "kind: ServiceMonitor", "alert: TaintkeeperDown"} {
		require.Contains(t, onHost, want)
	}
	_, err = render("--set=replica=3")
	require.ErrorContains(t, err, "replica")
}

func TestTheServiceAccountMayDoNoMore(t *testing.T) {
	h := shared(t)
	for _, request := range []string{
		"delete nodes", "create nodes", "list secrets", "get secrets -n kube-system", "create secrets", "list pods -A",
		"patch configmaps/" + names.PolicyConfigMap, "patch validatingwebhookconfigurations/other", "delete mutatingwebhookconfigurations/" + names.App,
	} {
		out, _ := h.Cluster.Kubectl("", append([]string{"-n", names.Namespace, "--kubeconfig", h.OwnKubeconfig, "auth", "can-i"}, strings.Fields(request)...)...)
		require.Regexp(t, `(?m)^no`, out, request)
	}
}

// gated registers a node during an outage: through the gate where it is served, and else as --register-with-taints does.
func gated(h harness.H, name, labels string) *corev1.Node {
	if h.ServesGate() {
		return h.Register(name, labels)
	}
	return h.Register(name, labels, pending)
}

func TestTheGateAndExemptGroups(t *testing.T) {
	needs(t, "kube-scheduler")
	h := harness.Own(t, binary)
	values := []string{"lock.exemptGroups={rescue}", "gate.enabled=true", "gate.nodeSelector.pool=gpu"}
	if !h.ServesGate() {
		require.ErrorContains(t, h.Helm(values...), "--register-with-taints")
		values = values[:1]
	}
	h.Must(h.Helm(values...))
	if h.ServesGate() {
		harness.Eventually(h, []string{pending}, func() []string { return h.DryRun(harness.Node("probe", "pool=gpu")) })
		require.Empty(t, h.DryRun(harness.Node("probe", "pool=system")))
		require.Equal(t, []string{pending}, h.DryRun(harness.Node("probe", "pool=gpu", pending)))
	}
	h.Serve()
	if out, _ := h.Run(0, "status"); h.ServesGate() {
		require.Regexp(t, `Gate: +working`, out)
	}
	h.Has(gated(h, "no-policy", "pool=gpu"))
	h.Kubectl("delete", "node", "no-policy")
	h.Policy(protected + "- {name: e, nodeSelector: pool=gpu, taints: '" + evict + "', maxEvictingNodes: 0}")
	h.Has(gated(h, "up", "pool=gpu"), gpu, evict)
	rescuer := h.As("rescuer", "rescue")
	h.Denied(rescuer.SetTaints("up"))
	h.Denied(rescuer.Patch("up/status", wipe))
	h.AwaitRecords("up", "denied", 2)

	h.StopServing()
	h.Locked(h.As("dev").SetTaints("up"))
	h.Has(h.OK(rescuer.SetTaints("up", evict)), evict)

	_, err := h.Component("kube-scheduler")
	require.NoError(t, err)
	h.Has(gated(h, "during", "pool=gpu"), pending)
	makeReady(h, "during")
	pods := h.Client.CoreV1().Pods("default")
	for _, p := range []*corev1.Pod{pod("ordinary", ""), pod("tolerant", "", corev1.Toleration{Operator: corev1.TolerationOpExists})} {
		_, err := pods.Create(t.Context(), p, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	state := func() string {
		return h.Kubectl("get", "pods", "--namespace=default", "-ojsonpath={.items[*].spec.nodeName} {.items[0].status.conditions[0].reason}")
	}
	harness.Eventually(h, "during Unschedulable", state)
	h.Serve()
	h.Gets("during", gpu, evict)
	h.Gets("up", gpu, evict)
	require.Equal(t, "during Unschedulable", state())
}

// makeReady does what a kubelet and the node controller do for a new node.
func makeReady(h harness.H, name string) {
	h.OK(h.Kubelet(name).Patch(name+"/status", `{"status":{"allocatable":{"pods":"100"},"capacity":{"pods":"100"}}}`))
	h.Kubectl("taint", "node", name, corev1.TaintNodeNotReady+"-")
}

func TestGettingOutOfAnOutageAndUninstalling(t *testing.T) {
	h := harness.Own(t, binary)
	h.Must(h.Helm())
	h.Serve()
	h.Policy(protected + "  labels: {managed: 'true'}")
	for _, name := range []string{"trapped", "n"} {
		h.OK(h.As("admin").Create(harness.Node(name, "pool=gpu", hand)))
	}
	h.Register("had-it", "pool=gpu", "nvidia.com/gpu=old:NoSchedule")
	_, message := h.Run(1, "cleanup")
	require.Contains(t, message, cleanup.Escape)
	require.Contains(t, h.Read(filepath.Join(cluster.Root(), "docs", "operations.md")), cleanup.Escape)
	h.Kubectl("create", "clusterrole", "janitor", "--verb=get,list,patch", "--resource=nodes")
	h.Kubectl("create", "clusterrolebinding", "janitor", "--clusterrole=janitor", "--user=janitor")
	_, message = h.Run(1, "cleanup", "--as=janitor")
	require.Contains(t, message, "cannot tell whether taintkeeper's webhooks are gone")

	h.StopServing()
	h.Register("gated", "pool=gpu", pending)
	h.Locked(h.As("admin").SetTaints("trapped"))
	h.Kubectl(strings.Fields(cleanup.Escape)[1:]...)
	h.Await(func() error { _, err := h.As("admin").SetTaints("trapped"); return err })

	// With nothing to take a touch out again, backfill must not leave one.
	before := versions(h)
	_, message = h.Run(1, "backfill")
	require.Contains(t, message, "are the webhook configurations installed?")
	require.Equal(t, before, versions(h))

	helm, err := cluster.Tool("helm")
	require.NoError(t, err)
	_, err = cluster.Output(h.Command(helm, "uninstall", names.App, "--namespace", names.Namespace))
	require.NoError(t, err)
	h.Run(0, "cleanup", "--taints", "--dry-run")
	require.Equal(t, before, versions(h))
	h.Run(0, "cleanup", "--taints")
	for name, want := range map[string][]string{"n": {hand}, "had-it": {"nvidia.com/gpu=old:NoSchedule"}, "gated": nil, "trapped": nil} {
		node := h.Get(name)
		h.Has(node, want...)
		require.Empty(t, harness.LedgerOf(node))
		require.Equal(t, map[string]string{"pool": "gpu"}, node.Labels)
	}

	stray := harness.Node("kept", "", gpu)
	stray.Annotations = map[string]string{names.Ledger: "unreadable"}
	h.OK(h.As("admin").Create(stray))
	out, notes := h.Run(0, "cleanup")
	require.Equal(t, "1 node cleaned, 0 failed\n", out)
	require.Contains(t, notes, "cleanup --taints can do nothing")
	h.Has(h.Get("kept"), gpu)
}

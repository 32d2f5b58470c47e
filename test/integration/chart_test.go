package integration

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func render(args ...string) (string, error) {
	return cluster.Output(exec.Command(filepath.Join(cluster.Root(), "hack", "render.sh"), args...))
}

func TestTheChartRendersTheSameAndDoesNotDrift(t *testing.T) {
	h := shared(t)
	first, err := render()
	require.NoError(t, err)
	require.Equal(t, strings.TrimSpace(h.Read(filepath.Join(cluster.Root(), "deploy", "install.yaml"))), first, `run "make manifests"`)
	require.NotRegexp(t, `caBundle:|path: /(create|update|lock|validate|mutate|policy)`, first)
	require.NotContains(t, first, "kind: ConfigMap")
	require.NotContains(t, first, "kind: MutatingAdmissionPolicy", "Kubernetes 1.30 must take these manifests")
	require.Contains(t, h.Kubectl("kustomize", filepath.Join(cluster.Root(), "deploy", "birth")), "policyName: "+names.Birth)

	// What a GitOps controller does: apply again, and see whether anything would change.
	_, err = h.Cluster.Kubectl(strings.ReplaceAll(first, "9443", fmt.Sprint(h.WebhookPort)), "diff", "--server-side", "-f-")
	require.NoError(t, err)
	base := h.Kubectl("kustomize", filepath.Join(cluster.Root(), "deploy"))
	require.Contains(t, base, "lock.taintkeeper.io")
	require.NotContains(t, base, "kind: Namespace", "deleting the base would delete the policy")
	require.Contains(t, base, "kind: ResourceQuota", "GKE admits no system-cluster-critical pod without one")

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
		"delete nodes", "create nodes", "list secrets", "get secrets -n kube-system", "create secrets", "get secrets/other", "delete pods -A",
		"patch validatingadmissionpolicies/taintkeeper-confine", "patch validatingadmissionpolicybindings/" + names.Gate,
		"create validatingadmissionpolicies", "delete validatingadmissionpolicies/taintkeeper-confine", "patch clusterroles/" + names.App,
		"create mutatingadmissionpolicies.admissionregistration.k8s.io", "patch mutatingadmissionpolicybindings.admissionregistration.k8s.io/" + names.Birth,
		"patch configmaps/" + names.PolicyConfigMap, "patch validatingwebhookconfigurations/other", "delete mutatingwebhookconfigurations/" + names.App,
	} {
		out, _ := h.Cluster.Kubectl("", append([]string{"-n", names.Namespace, "--kubeconfig", h.OwnKubeconfig, "auth", "can-i"}, strings.Fields(request)...)...)
		require.Regexp(t, `(?m)^no`, out, request)
	}
}

func TestGettingOutOfAnOutageAndUninstalling(t *testing.T) {
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Policy(protected + "  labels: {managed: 'true'}\n- {name: a, nodeNames: adopted, taints: '" + hand + "', existing: Adopt}")
	h.Register("adopted", "pool=gpu", hand)
	h.Register("timed", "pool=gpu")
	h.Run(0, "taint", "timed", hand, "--for=1h")
	for _, name := range []string{"trapped", "n"} {
		h.OK(h.As("admin").Create(harness.Node(name, "pool=gpu", hand)))
	}
	h.Register("had-it", "pool=gpu", "nvidia.com/gpu=old:NoSchedule")
	_, message := h.Run(1, "cleanup")
	require.Contains(t, message, edit.Escape)
	require.Contains(t, h.Read(filepath.Join(cluster.Root(), "docs", "operations.md")), edit.Escape)
	h.Kubectl("create", "clusterrole", "janitor", "--verb=get,list,patch", "--resource=nodes")
	h.Kubectl("create", "clusterrolebinding", "janitor", "--clusterrole=janitor", "--user=janitor")
	_, message = h.Run(1, "cleanup", "--as=janitor")
	require.Contains(t, message, "cannot tell whether taintkeeper's webhooks are gone")

	h.StopServing()
	h.Join(harness.Node("gated", "pool=gpu", pending))
	h.Locked(h.As("admin").SetTaints("trapped"))
	h.Kubectl(strings.Fields(edit.Escape)[1:]...)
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
	_, message = h.Run(1, "cleanup", "--taints")
	require.Contains(t, message, "--yes")
	require.Equal(t, before, versions(h))
	h.Run(0, "cleanup", "--taints", "--yes")
	for name, want := range map[string][]string{"n": {hand}, "had-it": {"nvidia.com/gpu=old:NoSchedule"}, "gated": nil, "trapped": nil, "adopted": {hand}, "timed": nil} {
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

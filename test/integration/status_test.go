package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// statusSays runs status, checks its exit status and that it says each text, and returns its output.
func statusSays(h harness.H, code int, texts ...string) string {
	h.T.Helper()
	out, _ := h.Run(code, "status")
	for _, text := range texts {
		require.Contains(h.T, out, text)
	}
	return out
}

func TestStatusFindsOneOfTwoReplicasOnAnOldPolicy(t *testing.T) {
	f := &fleet{H: own(t), random: rand.New(rand.NewPCG(*seed, 0))}
	f.Must(f.Install())
	f.service = newService(t, f.WebhookPort)
	f.start(0)
	f.start(1)
	f.Await(f.Reached)
	statusSays(f.H, 0, "changes nothing until it has a policy", "apply -f policy.yaml")
	f.Policy(plain)
	old := f.PolicyHash()
	require.Equal(t, 3, strings.Count(statusSays(f.H, 0), old), "it is in force, and on both replicas")

	resume := f.replicas[1].api.holdPolicies()
	_, err := f.WritePolicy(map[string]string{"policy.yaml": harness.Header + protected})
	require.NoError(t, err)
	out := statusSays(f.H, 1, fmt.Sprintf("/%d enforces policy %q, not %q", f.replicas[1].Cmd.Process.Pid, old, f.PolicyHash()))
	require.Equal(t, 1, strings.Count(out, "enforces policy"))
	staleness := func(r *replica) float64 {
		page, err := cluster.Get("http://" + r.Metrics + "/metrics")
		require.NoError(t, err)
		return harness.Sum(page, "taintkeeper_policy_staleness_seconds")
	}
	harness.Eventually(f.H, true, func() bool { return staleness(f.replicas[1]) > staleness(f.replicas[0])+6 })
	resume()
	statusSays(f.H, 0)
}

func TestStatusFindsABrokenInstallation(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Policy(protected)
	h.Register("n", "pool=gpu,kubernetes.io/os=linux")
	toleration := `extraTolerations: [{key: "nvidia.com/gpu", operator: Exists}]`

	t.Run("a policy that leaves the pods no node", func(t *testing.T) {
		h := harness.H{Installation: h.Installation, T: t}
		statusSays(h, 0, "warning: no node can take", toleration)
		out, _ := h.Run(0, "plan")
		require.Contains(t, out, toleration)
		require.Contains(t, h.Policy(protected), toleration)
		require.NotContains(t, h.Policy("rules: []"), "extraTolerations")

		h.Kubectl("patch", "deployment", names.App, "--type=json", "-p",
			`[{"op":"add","path":"/spec/template/spec/tolerations/-","value":{"key":"nvidia.com/gpu","operator":"Exists"}}]`)
		harness.Eventually(h, false, func() bool { return strings.Contains(h.Policy(protected), "extraTolerations") })
		require.NotContains(t, statusSays(h, 0), "extraTolerations")
	})
	t.Run("too few replicas, and all on one node", func(t *testing.T) {
		h := harness.H{Installation: h.Installation, T: t}
		report := func(ready int) {
			h.Kubectl("patch", "deployment", names.App, "--subresource=status", "--type=merge", "-p",
				fmt.Sprintf(`{"status":{"observedGeneration":1,"replicas":2,"readyReplicas":%d}}`, ready))
		}
		report(1)
		statusSays(h, 1, "only 1 of 2 replicas are ready")
		require.EqualValues(t, 2, h.Metric("taintkeeper_replicas_wanted"))
		report(2)
		startReplicaPod(h, "a", "n")
		startReplicaPod(h, "b", "n")
		statusSays(h, 0, "warning: all replicas are on node n")
	})
	t.Run("edited webhook configurations", func(t *testing.T) {
		h := harness.H{Installation: h.Installation, T: t}
		for _, c := range []struct{ kind, patch, want string }{
			{"validating", `{"op":"replace","path":"/webhooks/0/failurePolicy","value":"Ignore"}`, "lock.taintkeeper.io fails open"},
			{"validating", `{"op":"replace","path":"/webhooks/0/rules/0/resources","value":["nodes/status"]}`, "lock.taintkeeper.io has lost its rule for UPDATE of nodes\n"},
			{"validating", `{"op":"remove","path":"/webhooks/1/rules"}`, "validate.taintkeeper.io has lost its rule"},
			{"validating", `{"op":"remove","path":"/webhooks/1"}`, "validate.taintkeeper.io is missing"},
			{"validating", `{"op":"remove","path":"/webhooks/2/rules/0/operations/1"}`, "policy.taintkeeper.io has lost its rule for UPDATE"},
			{"mutating", `{"op":"remove","path":"/webhooks/1/rules"}`, "update.taintkeeper.io has lost its rule"},
			{"mutating", `{"op":"add","path":"/webhooks/1/objectSelector","value":{"matchLabels":{"a":"b"}}}`, "has an objectSelector"},
		} {
			edit := func(patch string) {
				h.Kubectl("patch", c.kind+"webhookconfiguration", names.App, "--type=json", "-p", "["+patch+"]")
			}
			entries := h.Kubectl("get", c.kind+"webhookconfiguration", names.App, "-ojsonpath={.webhooks}")
			edit(c.patch)
			statusSays(h, 1, c.want, "remediation.webhook.shoot.gardener.cloud/exclude")
			edit(`{"op":"replace","path":"/webhooks","value":` + entries + `}`)
		}
		h.Await(h.Reached)
		statusSays(h, 0)
	})
	t.Run("a node's text", func(t *testing.T) {
		h := harness.H{Installation: h.Installation, T: t}
		h.OK(h.Kubelet("n").Patch("n", `{"metadata":{"annotations":{"key":"x\nNo problems found.\n"}}}`))
		h.Policy(protected + "- {name: w, nodeNames: 'n', when: \"node.metadata.labels[node.metadata.annotations.key] == ''\", taints: 'w:NoSchedule'}")
		for code, command := range map[int][][]string{1: {{"status"}}, 0: {{"explain", "n"}, {"plan"}, {"backfill"}}} {
			for _, args := range command {
				out, notices := h.Run(code, args...)
				require.Contains(t, out, `x\nNo problems found.\n`)
				require.NotRegexp(t, `(?m)^\s*No problems found`, out+notices)
			}
		}
	})
	t.Run("ledgers but no policy", func(t *testing.T) {
		h := harness.H{Installation: h.Installation, T: t}
		h.StopServing()
		h.Kubectl("delete", "controllerrevisions", "--all")
		h.Kubectl("delete", "configmap", names.PolicyConfigMap, names.StatusConfigMap)
		h.Serve()
		statusSays(h, 1, "no policy is in force, but 1 node has a ledger")
	})
}

func TestCommandsGoByTheSourcesThatTheReplicasCanRead(t *testing.T) {
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Register("n", "")
	defineKind(h, "nodemaintenance.medik8s.io", "v1beta1", "NodeMaintenance", "Cluster")
	h.Apply("apiVersion: nodemaintenance.medik8s.io/v1beta1\nkind: NodeMaintenance\nmetadata: {name: m}\nspec: {nodeName: 'n'}")
	h.Policy(example(h, "maintenance.yaml"))
	h.AwaitText("forbidden", h.Status)
	h.SettleWithFrozen(1)
	h.Kubectl("create", "clusterrole", "viewer", "--verb=get,list,watch", "--resource=nodes,configmaps,leases,controllerrevisions.apps")
	h.Kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=viewer", "--user=viewer", "--user=reader")
	h.Kubectl("create", "clusterrole", "reader", "--verb=list,watch", "--resource=nodemaintenances.nodemaintenance.medik8s.io")
	h.Kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader")
	counts := func(code int, args ...string) [2]int {
		out, _ := h.Run(code, append([]string{"status", "-o=json"}, args...)...)
		var status struct{ Due, Frozen int }
		h.Must(json.Unmarshal([]byte(out), &status))
		return [2]int{status.Due, status.Frozen}
	}

	statusSays(h, 1, `so rule "maintenance" is frozen on 1 node`, "rbac.sources")
	require.Equal(t, [2]int{0, 1}, counts(1))
	require.Equal(t, [2]int{0, 1}, counts(1, "--as=reader"), "one who may not ask the replicas reads the leader's report")
	for _, args := range [][]string{{"explain", "n"}, {"backfill"}} {
		out, notices := h.Run(0, args...)
		require.Contains(t, out, "the replicas cannot read it")
		require.NotRegexp(t, `due:|another webhook|[1-9] still due`, out+notices)
	}

	h.Must(h.Helm("rbac.sources[0].apiGroups={nodemaintenance.medik8s.io}", "rbac.sources[0].resources={nodemaintenances}"))
	h.Gets("n", "example.com/fenced:NoSchedule")
	h.Settle()
	require.Equal(t, [2]int{0, 0}, counts(0, "--as=viewer"), "a source that only the caller cannot read freezes nothing")
}

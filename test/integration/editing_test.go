package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const web = "rules: [{name: web, nodeSelector: pool=web, taints: 'tier=web:NoSchedule'}]\n"

func hashIn(h harness.H, args ...string) string {
	out, _ := h.Run(0, append(args, "-o=json")...)
	var printed struct{ Policy string }
	h.Must(json.Unmarshal([]byte(out), &printed))
	return printed.Policy
}

func TestApplyGetHistoryAndRollback(t *testing.T) {
	h := shared(t)
	h.Register("g", "pool=gpu")
	h.Register("w", "pool=web")
	gpuFile := h.Write("gpu.yaml", "\ufeff"+strings.ReplaceAll(harness.Header+protected, "\n", " \r\n"))
	webFile := h.Write("web.yaml", harness.Header+web)
	h.Run(0, "apply", "-f", gpuFile, "--prune", "--yes")
	h.Has(h.Get("g"), gpu)
	first := h.PolicyHash()
	require.Equal(t, first, hashIn(h, "validate", gpuFile))

	_, message := h.Run(1, "apply", "-f", webFile)
	require.Contains(t, message, "--yes")
	h.Run(0, "apply", "-f", webFile, "--dry-run")
	_, message = h.Run(1, "apply", "--yes", "-f", h.Write("twice.yaml", harness.Header+plain))
	require.Contains(t, message, "twice.yaml:4:9: the name \"gpu\" may stand only once")
	require.Equal(t, first, h.PolicyHash())

	out, _ := h.Run(0, "apply", "-f", webFile, "--yes", "--as=ann", "--as-group=system:masters")
	require.Contains(t, out, "key web.yaml is added")
	h.Has(h.Get("w"), "tier=web:NoSchedule")
	h.Has(h.Get("g"), gpu)
	h.AwaitText(h.PolicyHash()+" ann", func() string {
		out, _ := h.Run(0, "history")
		return regexp.MustCompile(` +\S+Z +`).ReplaceAllString(out, " ")
	})
	out, _ = h.Run(0, "get", first[:6])
	require.Equal(t, first, hashIn(h, "validate", h.Write("got.yaml", out)))

	h.Run(0, "rollback", "--yes")
	require.Equal(t, first, h.PolicyHash())
	h.Has(h.Get("w"))

	h.Kubectl("delete", "configmap", names.PolicyConfigMap)
	h.AwaitText("there is no ConfigMap", h.Status)
	h.Run(0, "rollback", "--yes")
	require.Equal(t, first, h.PolicyHash())
	out, _ = h.Run(0, "audit", h.Path("audit.log"), h.Path("apiserver-audit.log"), "--decision=policy-changed")
	require.Equal(t, 1, strings.Count(out, "policy "+first+" to none: the ConfigMap was deleted"), out)
}

func TestApplyWritesOnlyWhatItPlannedFrom(t *testing.T) {
	h := shared(t)
	connection, err := kube.Connect(h.Config, names.Namespace)
	h.Must(err)
	s, err := state.Open(t.Context(), connection, revisions.Main)
	h.Must(err)
	proposal, err := edit.Propose(s, &userfiles.Keys{Files: map[string][]byte{"web.yaml": []byte(harness.Header + web)}}, func(string) bool { return false })
	h.Must(err)
	h.Policy(protected)
	require.ErrorContains(t, proposal.Store(t.Context(), connection), "nothing was written")
}

func TestApplyExitsAsBackfillDoes(t *testing.T) {
	h := shared(t)
	for _, name := range []string{"a", "b", "refused"} {
		h.Register(name, "pool=gpu")
	}
	apply := func(status int, text string, flags ...string) string {
		file := h.Write("policy.yaml", harness.Header+text)
		out, message := h.Run(status, append([]string{"apply", "--prune", "--yes", "-f", file, "--confirm", hashIn(h, "validate", file)}, flags...)...)
		return out + message
	}
	wide := "rules: [{name: wide, allNodes: true, taints: '" + evict + "'"
	require.Contains(t, apply(3, wide+"}]"), "is held: it would give NoExecute to 3 nodes")
	require.Contains(t, apply(3, plain+"paused: true"), "paused")
	require.Contains(t, apply(1, wide+", maxEvictingNodes: 3}]\nevictionInterval: 1h", "--timeout=2s"), "--timeout of 2s")
	h.RefuseUpdates("object.metadata.name == 'refused'", "not this one")
	h.AwaitText("not this one", func() string { _, err := h.As("dev").Patch("refused", "{}"); return fmt.Sprint(err) })
	require.Contains(t, apply(1, plain), "not this one")
}

func TestWhatTheConfigMapsWebhookSays(t *testing.T) {
	h := shared(t)
	admin := h.As("admin")
	nearly := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap + "-7h2k9"}, Data: map[string]string{"p.yaml": harness.Header}}
	_, err := admin.CoreV1().ConfigMaps(names.Namespace).Create(t.Context(), nearly, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	h.Must(err)
	require.Contains(t, admin.Warnings(), "disableNameSuffixHash")

	h.StopServing()
	_, err = h.WritePolicy(map[string]string{"policy.yaml": "["})
	h.Must(err)
	h.Serve()
	h.Run(0, "pause")
	require.Equal(t, 1.0, h.Metric("taintkeeper_policy_paused"))
	_, err = h.WritePolicy(map[string]string{"policy.yaml": harness.Header + plain})
	h.Must(err)
	h.Kubectl("annotate", "configmap", names.PolicyConfigMap, names.Paused+"-")
	says(h, "paused", "status")
	h.Run(0, "resume")
	require.NotContains(t, h.Kubectl("get", "configmap", names.PolicyConfigMap, "-ojsonpath={.metadata.annotations}"), names.Paused)
	require.Zero(t, h.Metric("taintkeeper_policy_paused"))
	status, _ := h.Run(0, "status")
	require.NotContains(t, status, "paused")
}

func TestTheJournalLosesNothingOfTwoReplicasAndOutlivesThem(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	network := newService(t, h.WebhookPort)
	var both []*cluster.Replica
	for range 2 {
		r, err := h.Launch(binary, cluster.FreePort())
		h.Must(err)
		h.Await(r.Ready)
		network.add(&replica{Replica: r})
		both = append(both, r)
	}
	h.Await(h.Reached)
	h.Policy(protected)
	for _, r := range both {
		h.AwaitText("policy_valid 1", func() string { page, _ := cluster.Get("http://" + r.Metrics + "/metrics"); return page })
	}
	h.Register("n", "pool=gpu")
	for _, r := range both {
		harness.Eventually(h, true, func() bool {
			network.dropHealthyConnections()
			network.mu.Lock()
			network.next += len(h.Records("n", audit.Denied)) / 10 // The lock's connection would otherwise always be dealt the same replica.
			network.mu.Unlock()
			_, _ = h.As("dev").SetTaints("n") // A dropped connection can fail the call, which is then no denial.
			page, _ := cluster.Get("http://" + r.Metrics + "/metrics")
			return harness.Sum(page, `taintkeeper_decisions_total\{decision="denied`) >= 10
		})
	}
	h.Await(func() error { _, err := h.As("ops", "ops").SetTaints("n"); return err })
	h.AwaitText("Released by ops", func() string { return h.Kubectl("describe", "node", "n") })
	for _, r := range both {
		r.Stop()
	}

	h.Apply(`{apiVersion: v1, kind: List, items: [
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: look}, subjects: [{kind: User, name: viewer}], roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintkeeper-viewer}},
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: look, namespace: taintkeeper-system}, subjects: [{kind: User, name: viewer}], roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintkeeper-viewer}}]}`)
	h.AwaitText("yes", func() string {
		out, _ := h.Cluster.Kubectl("", "auth", "can-i", "list", "pods", "-n", names.Namespace, "--as=viewer")
		return out
	})
	out, _ := h.Run(0, "audit", "--as=viewer", "--since=7d", "-o=json")
	counts := map[audit.Decision]int{}
	for line := range strings.Lines(out) {
		var r audit.Record
		h.Must(json.Unmarshal([]byte(line), &r))
		counts[r.Decision] += max(r.Count, 1)
	}
	require.Equal(t, len(h.Records("n", audit.Denied)), counts[audit.Denied])
	require.Equal(t, 1, counts[audit.PolicyChanged])
	require.Positive(t, counts[audit.Released])
	for _, args := range [][]string{{"explain", "n"}, {"get"}, {"history"}, {"plan", "-f", h.Write("p.yaml", harness.Header+web)}} {
		out, message := h.Run(0, append(args, "--as=viewer")...)
		require.NotContains(t, out+message, "cannot be read")
	}
	out, _ = h.Run(1, "status", "--as=viewer")
	require.Contains(t, out, "no replica is leader")
	h.Run(1, "pause", "--as=viewer")
}

func TestADenialOfAReplacedVersionIsMarked(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("n", "pool=gpu")
	h.Settle()
	h.Denied(h.As("dev").SetTaints("n"))
	quiet := h.Records("n", audit.Denied)[0]
	require.Equal(t, []any{h.Get("n").ResourceVersion, false}, []any{quiet.ResourceVersion, quiet.Stale})

	busy, stop := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()
	group.Go(func() {
		for i, kubelet := 0, h.Kubelet("n"); busy.Err() == nil; i++ {
			_, _ = kubelet.Patch("n/status", fmt.Sprintf(`{"status":{"nodeInfo":{"osImage":"%d"}}}`, i))
		}
	})
	harness.Eventually(h, true, func() bool {
		h.Denied(h.As("dev").SetTaints("n"))
		return slices.ContainsFunc(h.Records("n", audit.Denied), func(r audit.Record) bool { return r.Stale })
	})
}

func TestAWrongNamespaceIsNamedAndGetsNoPolicy(t *testing.T) {
	h := shared(t)
	const want = "taintkeeper is installed in namespace taintkeeper-system, not default"
	out, _ := h.Run(1, "status", "-n", "default")
	require.Contains(t, out, want)
	_, errs := h.Run(1, "apply", "-n", "default", "--yes", "-f", h.Write("p.yaml", harness.Header+plain))
	require.Contains(t, errs, want)
	for _, command := range []string{"nodes", "audit", "history", "pause"} {
		_, errs = h.Run(1, command, "-n", "default")
		require.Contains(t, errs, want, command)
	}
	require.NotContains(t, h.Kubectl("get", "configmaps", "-n", "default"), "taintkeeper-policy")
}

package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const wipe = `{"metadata":{"annotations":null}}`

func TestANodeIsBornTainted(t *testing.T) {
	h := shared(t)
	h.Policy(protected + "  labels: {node-role.kubernetes.io/gpu: ''}")

	// The API server has added not-ready by then, and one key and effect may not stand twice.
	node := h.Join(harness.Node("a", "pool=gpu", hand, "nvidia.com/gpu=old:NoSchedule"))
	h.Has(node, gpu, hand)
	require.Contains(t, node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})

	// NodeRestriction would refuse the registration with that label, so backfill brings it.
	require.NotContains(t, node.Labels, "node-role.kubernetes.io/gpu")
	harness.Eventually(h, 2, func() int { return len(h.Get("a").Labels) })

	forged := harness.Node("b", "pool=web")
	forged.Annotations = node.Annotations
	require.Empty(t, harness.LedgerOf(h.OK(h.Kubelet("b").Create(forged))))
	require.Empty(t, h.Records("b", audit.Mutated))

	_, err := h.Kubelet("a").Create(harness.Node("a", "pool=gpu"))
	require.True(t, apierrors.IsAlreadyExists(err), err)
}

func TestAKubeletIsNeverMutatedAndHeartbeatsCostNothing(t *testing.T) {
	h := shared(t)
	h.Policy(protected + "- {name: w, allNodes: true, when: 'node.status.conditions.exists(c, c.status == \"False\")', taints: 'w:NoSchedule'}")
	heartbeat := func(i int) {
		h.OK(h.Kubelet("a").Patch("a/status", fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":"2030-01-01T00:00:%02dZ"}]}}`, i)))
	}
	for _, path := range []string{"a", "b/status"} {
		h.Register(path[:1], "")
		heartbeat(0)
		h.Has(h.OK(h.Kubelet(path[:1]).Label(path, "pool", "gpu")))
		h.Gets(path[:1], gpu)
	}
	// The watch delivers in order, so once it has brought a new node it has brought all before it.
	h.Join(harness.Node("before", ""))
	h.Settle()

	plans, touches := h.Metric("taintkeeper_backfill_plans_total"), h.Metric("taintkeeper_backfill_touches_total")
	// The replica's own probes are calls too, so the heartbeats have to fall between two of those.
	harness.Eventually(h, 0, func() float64 {
		calls := h.Metric("taintkeeper_admission_duration_seconds_count")
		for i := range 20 {
			heartbeat(i)
		}
		return h.Metric("taintkeeper_admission_duration_seconds_count") - calls
	})
	h.Join(harness.Node("after", ""))
	h.Settle()
	require.Equal(t, plans+1, h.Metric("taintkeeper_backfill_plans_total"))
	require.Equal(t, touches, h.Metric("taintkeeper_backfill_touches_total"))
}

func TestOnlyTheMutatorChangesTheLedger(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	ledger := harness.LedgerOf(h.Register("n", "pool=gpu"))
	for _, patch := range []string{wipe, `{"metadata":{"annotations":{"taintkeeper.io/protected":"[]"}}}`} {
		require.Equal(t, ledger, harness.LedgerOf(h.OK(h.As("dev").Patch("n", patch))))
		h.Denied(h.As("dev").Patch("n/status", patch))
		h.Denied(h.Kubelet("n").Patch("n", patch))
		h.Denied(h.Kubelet("n").Patch("n/status", patch))
	}

	// A truly sealed ledger from a dry run would lie on nodes/status, which keeps the taints.
	ops := h.As("ops", "ops")
	released := h.Get("n")
	released.Spec.Taints = nil
	released = h.OK(ops.CoreV1().Nodes().Update(t.Context(), released, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}}))
	h.Denied(ops.CoreV1().Nodes().UpdateStatus(t.Context(), released, metav1.UpdateOptions{}))
	h.Denied(h.As("dev").CoreV1().Nodes().Update(t.Context(), released, metav1.UpdateOptions{}))
	require.Equal(t, ledger, harness.LedgerOf(h.Get("n")))
}

func TestADenialIsRecordedOnceEverywhere(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	stale := h.Register("audited", "pool=gpu")
	h.OK(h.As("dev").Label("audited", "a", "b"))
	stale.Spec.Taints = nil
	_, err := h.As("dev").CoreV1().Nodes().Update(t.Context(), stale, metav1.UpdateOptions{})
	require.True(t, apierrors.IsConflict(err), err)
	require.Empty(t, h.Records("audited", audit.Denied), "a stale PUT is a conflict, not a denial")

	_, err = h.As("dev").SetTaints("audited")
	require.ErrorContains(t, err, `"dev" may not remove taint `+gpu+` on node audited: it is protected by rule "gpu", which allows group ops`)
	require.True(t, apierrors.IsForbidden(err))

	records := h.AwaitRecords("audited", audit.Denied, 1)
	require.Equal(t, []planner.Change{{Taint: taint.Split(gpu), Action: planner.Remove, By: policy.Clause{Name: "gpu"}}}, records[0].Changes)
	require.Equal(t, []string{"dev", "UPDATE", h.PolicyHash()}, []string{records[0].User, records[0].Operation, records[0].Policy})
	h.AwaitText("Denied an update by dev", func() string { return h.Kubectl("describe", "node", "audited") })
	h.AwaitText("dev   remove taint "+gpu, func() string {
		out, _ := h.Run(0, "audit", h.Path("apiserver-audit.log"), "--node=audited", "--taint=nvidia.com/gpu")
		return out
	})
}

func TestRemovalByOmission(t *testing.T) {
	h := shared(t)
	h.Policy(protected + "- {name: web, nodeSelector: pool=web, taints: '" + evict + "'}")
	h.Register("gpu", "pool=gpu")
	h.Register("web", "pool=web")
	apply := func(name string) (string, error) {
		manifest := fmt.Sprintf(`{"apiVersion":"v1","kind":"Node","metadata":{"name":%q},"spec":{"taints":%s}}`, name, harness.TaintsJSON(hand))
		_, warnings, err := cluster.Streams(h.KubectlCommand(manifest, "apply", "--server-side", "--force-conflicts", "-f-"))
		return warnings, err
	}
	_, err := apply("gpu")
	require.ErrorContains(t, err, "may not remove")
	out, err := apply("web")
	require.NoError(t, err)
	require.Contains(t, out, evict+" was put back")
	h.Has(h.Get("web"), hand, evict)
}

func TestAReleaseRunsOut(t *testing.T) {
	h := shared(t)
	h.Policy(protected + "  releaseFor: 1h")
	h.Register("n", "pool=gpu")
	h.Has(h.OK(h.As("ops", "ops").SetTaints("n")))
	h.AwaitRecords("n", audit.Released, 1)
	out, _ := h.Run(0, "explain", "n")
	require.Regexp(t, `released: .*, by ops, since .*, until \S+ \((59m|1h)`, out)
	h.Policy(protected + "  releaseFor: 3s")
	h.Gets("n", gpu)
	h.Denied(h.As("dev").SetTaints("n"))
}

func TestLateLabelsAndPuttingRight(t *testing.T) {
	h := shared(t)
	h.Policy(protected + "- {name: once, nodeSelector: zone, taints: [{key: once, effect: NoExecute, propagation: OnInitialization}]}")
	h.Register("n", "pool=gpu", cloud)
	h.Has(h.OK(h.As("cloud").Patch("n", `{"metadata":{"labels":{"zone":"a"}},"spec":{"taints":null}}`)), gpu, "once:NoExecute")
	h.Has(h.OK(h.As("dev").SetTaints("n", gpu, cloud)), gpu, cloud)
	h.Denied(h.As("dev").SetTaints("n", cloud))
}

func TestAGuard(t *testing.T) {
	h := shared(t)
	h.Policy("guards: [{name: g, taints: 'example.com/*', restrict: [Add, Remove], allow: {serviceAccounts: a/b}}]")
	responder := h.As("system:serviceaccount:a:b")
	h.Register("n", "")
	require.Contains(t, h.Denied(h.As("dev").SetTaints("n", hand)), "may not add")
	h.OK(responder.SetTaints("n", hand))
	h.Denied(h.As("dev").SetTaints("n"))
	require.NotContains(t, harness.LedgerOf(h.OK(responder.SetTaints("n"))), names.Protected)
}

func TestAGuardOnAddingHoldsInAnOutage(t *testing.T) {
	h := shared(t)
	h.Policy("guards: [{name: g, taints: ['example.com/*', '*:NoExecute'], restrict: [Add]}]")
	h.Register("n", "")
	h.StopServing()

	dev := h.As("dev")
	h.Locked(dev.SetTaints("n", hand))
	h.Locked(dev.SetTaints("n", "other:NoExecute"))
	h.Locked(dev.Patch("n", wipe))
	h.OK(dev.SetTaints("n", "other:NoSchedule", "node.kubernetes.io/unreachable:NoExecute", "ToBeDeletedByClusterAutoscaler=1:NoSchedule"))
	h.OK(dev.SetTaints("n"))

	// No text in the annotation may make the lock's CEL fail, which would refuse Kubernetes' own taints.
	for i, text := range []string{"", "(", "[a-", `\`, "\x00é\n'\"", strings.Repeat("a*", 50_000)} {
		node := harness.Node(fmt.Sprint("garbage-", i), "")
		node.Annotations = map[string]string{names.Guarded: text}
		h.RegisterNode(node)
		h.OK(dev.SetTaints(node.Name, "node.kubernetes.io/unreachable:NoExecute"))
	}
}

func TestTurningAWhenFalseByALabelOrAnAnnotationIsARelabel(t *testing.T) {
	h := shared(t)
	h.Policy(`rules: [{name: w, allNodes: true, protected: true, allow: {groups: ops}, taints: '` + gpu + `',
  when: "node.metadata.?labels.tier.orValue('') == 'gpu' && node.metadata.?annotations.idle.orValue('') == ''"}]`)
	const idle = `{"metadata":{"annotations":{"idle":"yes"}}}`
	for _, name := range []string{"label", "annotation", "kubelet", "allowed"} {
		h.Has(h.Register(name, "tier=gpu"), gpu)
	}
	dev := h.As("dev")
	h.OK(dev.Label("label", "tier", "web"))
	h.OK(dev.Patch("annotation", idle))
	h.OK(h.Kubelet("kubelet").Patch("kubelet/status", idle))
	h.Has(h.OK(h.As("ops", "ops").Patch("allowed", idle)))
	h.Run(0, "backfill")
	for _, name := range []string{"label", "annotation", "kubelet"} {
		h.Has(h.Get(name), gpu)
		h.Denied(dev.SetTaints(name))
	}
}

func TestWarnModeIsAuditedForBackfillToo(t *testing.T) {
	h := shared(t)
	h.Register("n", "pool=gpu", hand)
	version := h.Get("n").ResourceVersion
	h.Policy("mode: Warn\n" + protected + "authoritative: {allNodes: true}")
	require.Len(t, h.AwaitRecords("n", audit.Warned, 1)[0].Changes, 2)
	require.Equal(t, version, h.Get("n").ResourceVersion)
}

func TestAnOutage(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("n", "pool=gpu", hand)
	h.Register("released", "pool=gpu")
	copied := harness.Node("copied", "pool=gpu")
	copied.Annotations = h.OK(h.As("ops", "ops").SetTaints("released")).Annotations
	h.StopServing()

	dev, unreachable := h.As("dev"), "node.kubernetes.io/unreachable:NoExecute"
	h.Has(h.OK(h.Kubelet("copied").Create(copied)))
	h.OK(h.Kubelet("n").Patch("n/status", `{"status":{"nodeInfo":{"osImage":"new"}}}`))
	h.OK(dev.Patch("n", `{"spec":{"unschedulable":true}}`))
	h.OK(dev.SetTaints("n", unreachable, gpu))
	h.Locked(h.As("ops", "ops").SetTaints("n", unreachable))
	h.Locked(dev.SetTaints("n", "nvidia.com/gpu=false:NoSchedule"))
	h.Locked(dev.Patch("n", wipe))
	h.Locked(h.Kubelet("n").Patch("n/status", wipe))

	// The lock's CEL would refuse these writes if any annotation text, or a long list, made it fail.
	var many []string
	for i := range 120 {
		many = append(many, fmt.Sprintf("example.com/t%d=v:NoSchedule", i))
	}
	for i, c := range []struct {
		text   string
		taints []string
	}{{"", many}, {`["\`, many}, {"\x00é\n'\"", many[:1]}, {strings.Repeat(`",`, 120_000), many[:20]}} {
		node := harness.Node(fmt.Sprint("garbage-", i), "pool=gpu", c.taints...)
		node.Annotations = map[string]string{names.Protected: c.text, names.Ledger: c.text[:min(len(c.text), 100)], names.Touch: "x"}
		h.Join(node)
		h.OK(dev.SetTaints(node.Name, append(c.taints[1:len(c.taints):len(c.taints)], unreachable, birth)...))
		h.OK(dev.SetTaints(node.Name, birth))
	}

	_, message := h.Run(1, "backfill")
	require.Contains(t, message, "cannot reach taintkeeper's webhook")
	out, _ := h.Run(1, "status")
	require.Contains(t, out, "does not reach the mutating webhook")
	require.Contains(t, out, "does not reach the validating webhook")
	out, _ = h.Run(0, "audit", h.Path("apiserver-audit.log"), "--user=ops", "--node=n", "-o=json")
	require.Contains(t, out, `"reason":"outage"`)

	h.Serve()
	for _, name := range []string{"copied", "garbage-0", "garbage-1", "garbage-2", "garbage-3"} {
		h.Gets(name, gpu)
	}
	require.Contains(t, h.AwaitRecords("garbage-1", audit.Backfilled, 1)[0].Message, "rebuilt")
	h.Has(h.Get("released"))
}

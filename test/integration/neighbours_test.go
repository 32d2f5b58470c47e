package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// These tests are of what other webhooks, controllers and tools do to Nodes.

func TestANodeIsBornTaintedWhateverALaterWebhookDoes(t *testing.T) {
	h := shared(t, "--backfill=false")
	h.Policy(protected)
	defer h.LaterWebhook(func(_ string, node *corev1.Node) string {
		if node.Name == "labelled" {
			return `[{"op":"add","path":"/metadata/labels/pool","value":"gpu"}]`
		}
		return `[{"op":"add","path":"/spec/taints","value":` + harness.TaintsJSON(hand) + `}]`
	})()
	harness.Eventually(h, true, func() bool { return slices.Contains(h.DryRun(harness.Node("replaced", "")), hand) })

	h.Has(h.Join(harness.Node("labelled", "a=b")), gpu)
	h.Has(h.Join(harness.Node("replaced", "pool=gpu")), gpu, hand)
	h.Denied(h.As("dev").SetTaints("labelled"))
}

func TestARestoredNodeGivesBackWhatItWasGiven(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	backup := h.Register("n", "pool=gpu", hand)
	h.Kubectl("delete", "node", "n")
	backup.UID, backup.ResourceVersion = "", ""
	h.Has(h.OK(h.As("velero").Create(backup)), gpu, hand)
	h.Policy("rules: []")
	h.Gets("n", hand)
}

func TestKubeadmCanMarkANodeWhoseTaintHasARulesValue(t *testing.T) {
	const bare, valued = "node-role.kubernetes.io/control-plane:NoSchedule", "node-role.kubernetes.io/control-plane=true:NoSchedule"
	h := shared(t)
	h.Policy("rules: [{name: cp, allNodes: true, protected: true, taints: '" + valued + "'}]")
	h.Register("n", "")
	h.Has(h.OK(h.As("kubeadm").SetTaints("n", bare, valued)), valued)
}

func TestANodeWithNoRoomForALedgerCannotBeRelabelledOutOfItsTaint(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	crowded := harness.Node("n", "pool=gpu")
	crowded.Annotations = map[string]string{"pad": strings.Repeat("x", 256<<10-100)}
	require.Empty(t, harness.LedgerOf(h.OK(h.Kubelet("n").Create(crowded))))
	h.Has(h.Get("n"), gpu)

	require.Contains(t, h.Denied(h.As("dev").Label("n", "pool", "web")), "no room")
	h.Denied(h.Kubelet("n").Label("n/status", "pool", "web"))
	h.OK(h.As("dev").Label("n", "other", "label"))
	h.OK(h.As("ops", "ops").Label("n", "pool", "web"))
}

func TestWhateverEtcdStoresIsAdmitted(t *testing.T) {
	h := alone(t)
	h.Policy(protected)
	h.Register("n", "pool=gpu")
	// JSON takes six bytes for each of these, and a review holds the node twice.
	h.OK(h.Kubelet("n").Patch("n/status", `{"status":{"nodeInfo":{"osImage":"`+strings.Repeat("<", 700_000)+`"}}}`))
	h.Denied(h.As("dev").SetTaints("n"))
	h.Has(h.OK(h.As("ops", "ops").SetTaints("n")))
}

func TestARemovalThatThePlatformRefusesHoldsUpNothingElse(t *testing.T) {
	const sku = "sku=gpu:NoSchedule"
	h := shared(t)
	h.Register("n", "pool=gpu", sku, hand)
	h.RefuseUpdates("oldObject.spec.?taints.orValue([]).exists(t, t.key == 'sku') && !object.spec.?taints.orValue([]).exists(t, t.key == 'sku')", "a taint of the pool")
	h.AwaitText("a taint of the pool", func() string {
		_, err := h.Client.CoreV1().Nodes().Patch(t.Context(), "n", types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return fmt.Sprint(err)
	})
	h.Policy(plain + "authoritative: {nodeSelector: pool=gpu}")
	h.Gets("n", gpu, sku)
	h.AwaitText("may not remove taint "+sku, h.Status)
	out, _ := h.Run(1, "status")
	require.Contains(t, out, "a taint of the pool")
}

func TestANewValueThatThePlatformRefusesGetsNoCordonRefused(t *testing.T) {
	const sku = "sku=gpu:NoSchedule"
	h := shared(t)
	h.Register("n", "pool=gpu,size=small", sku)
	h.RefuseUpdates("object.metadata.labels.size != 'small' || object.spec.taints.exists(t, t.key == 'sku' && t.value != 'gpu')", "it is the pool's")
	h.AwaitText("it is the pool's", func() string {
		_, err := h.Client.CoreV1().Nodes().Patch(t.Context(), "n", types.MergePatchType, []byte(`{"metadata":{"labels":{"size":"big"}}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return fmt.Sprint(err)
	})
	for _, gives := range []string{"taints: 'sku=big:NoSchedule'", "labels: {size: big}"} {
		h.Policy(plain + "- {name: big, nodeSelector: pool=gpu, " + gives + "}")
		h.Gets("n", gpu, sku)
		h.OK(h.As("dev").Patch("n", `{"spec":{"unschedulable":true}}`))
		h.OK(h.As("dev").Patch("n", `{"spec":{"unschedulable":false}}`))
		h.Policy("rules: []")
		h.Gets("n", sku)
	}
}

func TestAFightWithAControllerIsBackedOffAndNamed(t *testing.T) {
	h := shared(t)
	h.Register("n", "")
	h.Policy("authoritative: {nodeNames: n}")
	rounds := 0
	h.AwaitText("node n cannot be backfilled: backfill has to remove taint "+hand, func() string {
		if len(harness.TaintsOf(h.Get("n"))) == 0 {
			h.OK(h.As("controller").SetTaints("n", hand))
			rounds++
		}
		return h.Status()
	})
	require.Less(t, rounds, 10)
}

func TestWarnFindingsAreAuditedWithBackfillOff(t *testing.T) {
	h := shared(t, "--backfill=false")
	h.Register("n", "pool=gpu")
	h.Policy("mode: Warn\n" + plain)
	require.Equal(t, "BACKFILL", h.AwaitRecords("n", audit.Warned, 1)[0].Operation)
}

func TestALedgerFromALostHistoryProtectsNothingForEver(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	restored := h.Register("n", "pool=gpu")
	h.Policy("rules: []")
	h.Kubectl("delete", "node", "n")
	h.StopServing()
	restored.UID, restored.ResourceVersion = "", ""
	restored.Annotations[names.Ledger] = regexp.MustCompile(`"revision":\d+,`).ReplaceAllString(restored.Annotations[names.Ledger], `"revision":999999999,`)
	restored.Annotations[names.Ledger] = regexp.MustCompile(`"born":\d+`).ReplaceAllString(restored.Annotations[names.Ledger], `"born":99999999999`)
	h.Has(h.OK(h.As("velero").Create(restored)), gpu)
	h.Serve()
	h.Gets("n")
}

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const pending = "taintkeeper.io/pending:NoSchedule"

// reportReady is the heartbeat of a kubelet that has been Ready for so long.
func reportReady(h harness.H, node string, since time.Duration) {
	now := time.Now().UTC()
	h.OK(h.Kubelet(node).Patch(node+"/status", fmt.Sprintf(
		`{"status":{"allocatable":{"pods":"100"},"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q,"lastTransitionTime":%q}]}}`,
		now.Format(time.RFC3339), now.Add(-since).Format(time.RFC3339))))
}

func TestTheGateWithTheRealControllerManagerAndScheduler(t *testing.T) {
	needs(t, "kube-controller-manager")
	needs(t, "kube-scheduler")
	const once, doomed = "once:NoSchedule", "- {name: doomed, nodeSelector: pool=doomed, taints: 'doomed:NoSchedule'}\n"
	rules := protected + `- {name: e, nodeSelector: pool=gpu, taints: '` + evict + `', maxEvictingNodes: 0}
- {name: once, nodeSelector: pool=gpu, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}
- {name: agents, nodeSelector: pool=gpu, taints: '` + starting + `', until: {csiDrivers: disk.example.com}}
`
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Policy(rules + doomed)
	h.AwaitGate("doomed")
	h.StopServing()
	for _, pool := range []string{"gpu", "doomed", "web"} {
		h.Join(harness.Node(pool, "pool="+pool))
		reportReady(h, pool, time.Hour)
		p := pod(pool, "")
		p.Spec.NodeSelector = map[string]string{"pool": pool}
		h.AddPod(p)
	}
	h.AwaitHeld("gpu")

	versions := h.WatchNodes()
	manager, err := h.Component("kube-controller-manager", "--controllers=node-lifecycle-controller", "--node-monitor-grace-period=1h")
	h.Must(err)
	_, err = h.Component("kube-scheduler")
	h.Must(err)
	placed := func() string {
		return h.Kubectl("get", "pods", "--namespace=default", "-ojsonpath={.items[*].spec.nodeName}")
	}
	harness.Eventually(h, "web", placed)
	h.AwaitText("this node stays closed until taintkeeper", func() string { return h.Read(manager.Log) })
	statusSays(h, 1, "doomed, gpu")

	// Neither a pause nor a deleted rule may leave a node closed, though its kubelet writes no more.
	_, err = h.WritePolicy(map[string]string{"policy.yaml": harness.Header + rules + "paused: true"})
	h.Must(err)
	h.Serve()
	harness.Eventually(h, "doomed web", placed)
	harness.Eventually(h, false, func() bool { return cluster.Closed(h.Get("gpu")) })
	h.Has(h.Get("gpu"), gpu, evict, once, starting)
	for _, node := range versions.All("gpu") {
		require.True(t, cluster.Closed(node) || len(harness.TaintsOf(node)) == 4, "it was open with %v", harness.TaintsOf(node))
	}
	require.Equal(t, "doomed web", placed())
}

func TestANodeThatRegistersJustAfterItsRuleIsDeletedIsNotStranded(t *testing.T) {
	h := shared(t)
	h.Policy(plain)
	h.AwaitGate("gpu")
	h.Policy("rules: []")
	harness.Eventually(h, false, func() bool { return strings.Contains(h.Gate(), "gpu") })

	// The API server may still run the old gate, and the node controller would try again only after a write.
	h.Join(harness.Node("late", "pool=gpu"))
	reportReady(h, "late", 0)
	harness.Eventually(h, true, func() bool { return len(harness.LedgerOf(h.Get("late"))) > 0 })
}

func TestAStrandedNodeIsOpenedThoughTheLeaderIsNotReachedAtFirst(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Policy(plain)
	h.AwaitGate("gpu")
	h.StopServing()
	h.Join(harness.Node("n", "pool=gpu"))
	h.AwaitHeld("n")
	h.Must(h.WriteUnconfirmed(harness.Header + "rules: []"))

	r, err := h.Launch(binary, cluster.FreePort())
	h.Must(err)
	h.AwaitText("cannot open a node", func() string { return h.Read(r.Log) })
	newService(t, h.WebhookPort).add(&replica{Replica: r})
	harness.Eventually(h, true, func() bool { return len(harness.LedgerOf(h.Get("n"))) > 0 })
}

func TestWhichNodesTheGateHolds(t *testing.T) {
	h := shared(t)
	h.Policy(`rules:
- {name: in, nodeSelector: 'pool in (a,b),!spot', taints: 't:NoSchedule'}
- {name: not, nodeSelector: 'team,tier!=web', taints: 't:NoExecute'}
- {name: size, nodeSelector: 'gpus>2', taints: 't:NoSchedule'}
- {name: named, nodeNames: ['db-[1-3]', '*.example.com'], taints: 't:NoSchedule'}
- {name: soft, nodeSelector: pool=soft, taints: 't:PreferNoSchedule'}
- {name: trial, nodeSelector: pool=trial, taints: 't:NoSchedule', mode: Warn}
- {name: maybe, nodeSelector: pool=maybe, when: 'true', taints: 't:NoSchedule'}
- {name: careful, nodeSelector: pool=careful, when: 'true', taints: 't:NoSchedule', protected: true}
- {name: system, nodeSelector: pool=system, taints: 'CriticalAddonsOnly:NoSchedule'}`)
	h.AwaitGate("careful")
	copied := harness.Node("copied", "pool=a")
	copied.Annotations = h.Join(harness.Node("finished", "pool=a")).Annotations
	h.Kubectl("delete", "node", "finished")
	h.Join(harness.Node("finished", "pool=a"))
	h.StopServing()
	h.Join(harness.Node("first", "pool=careful"))
	h.AwaitHeld("first")
	require.False(t, h.Held("finished"), "it has had its taints")
	h.Join(copied)
	require.True(t, h.Held("copied"), "a ledger that a node brings along proves nothing")

	const never, untilTheTimeout, always = 0, 1, 2
	for _, c := range []struct {
		name, labels string
		want         int
	}{
		{"a", "pool=a", always}, {"b", "pool=b", always}, {"ab", "pool=ab", never}, {"spot", "pool=a,spot=", never},
		{"team", "team=", always}, {"db", "team=x,tier=db", always}, {"web", "team=x,tier=web", never},
		{"three", "gpus=3", always}, {"two", "gpus=2", never}, {"many", "gpus=many", never},
		{"db-2", "", always}, {"db-4", "", never}, {"x.example.com", "", always}, {"x.example-com", "", never},
		{"soft", "pool=soft", never}, {"trial", "pool=trial", never}, {"maybe", "pool=maybe", never},
		{"careful", "pool=careful", untilTheTimeout}, {"system", "pool=system", untilTheTimeout},
	} {
		h.Join(harness.Node(c.name, c.labels))
		require.Equal(t, c.want != never, h.Held(c.name), c.name)
		reportReady(h, c.name, 4*time.Minute)
		require.Equal(t, c.want != never, h.Held(c.name), c.name)
		reportReady(h, c.name, 5*time.Minute)
		require.Equal(t, c.want == always, h.Held(c.name), c.name)
	}
}

func TestWaysPastTheGateAndTheLock(t *testing.T) {
	h := own(t)
	h.Must(h.Helm("lock.exemptGroups={rescue}", "gate.nodeSelector.zone=a"))
	h.Serve()
	h.Has(h.Register("no-policy", "", pending))
	h.Policy(protected)
	h.AwaitGate("gpu")
	statusSays(h, 0, "Gate:", "working")
	h.Has(h.Register("up", "pool=gpu", pending), gpu)
	rescuer := h.As("rescuer", "rescue")
	h.Denied(rescuer.SetTaints("up"))
	h.Denied(rescuer.Patch("up/status", wipe))
	h.AwaitRecords("up", "denied", 2)

	h.StopServing()
	h.Locked(h.As("dev").SetTaints("up"))
	h.Has(h.OK(rescuer.SetTaints("up")))
	for _, name := range []string{"rescued", "by-hand"} {
		h.Join(harness.Node(name, "pool=gpu,zone=a"))
		h.AwaitHeld(name)
	}
	h.Has(h.Register("elsewhere", "pool=gpu,zone=b", pending), pending)
	h.OK(rescuer.SetTaints("rescued"))
	lift := []string{"delete", "validatingadmissionpolicybinding", names.Gate}
	require.ErrorContains(t, h.Open(t.Context(), "by-hand", metav1.PatchOptions{}), "kubectl "+strings.Join(lift, " "))
	h.Kubectl(lift...)
	harness.Eventually(h, false, func() bool { return h.Held("by-hand") })
	h.Kubectl("taint", "node", "by-hand", corev1.TaintNodeNotReady+":NoSchedule-")

	h.Serve()
	for _, name := range []string{"up", "rescued", "by-hand", "elsewhere"} {
		h.Gets(name, gpu)
	}
	statusSays(h, 1, "does nothing")
}

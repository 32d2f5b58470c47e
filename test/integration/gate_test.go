package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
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

// provision is the write in which a provisioner labels a node, and takes its own startup taint off.
func provision(h harness.H, name, label, value string) (*corev1.Node, error) {
	node := h.Get(name)
	metav1.SetMetaDataLabel(&node.ObjectMeta, label, value)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return strings.HasSuffix(t.Key, "/uninitialized") || t.Key == "karpenter.sh/unregistered"
	})
	return h.As("provisioner").CoreV1().Nodes().Update(h.T.Context(), node, metav1.UpdateOptions{})
}

func repeated(n int, format, separator string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(all, separator)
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
	h.GoDown()
	h.WithoutBirthPolicy()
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
	h.GoDown()
	h.WithoutBirthPolicy()
	h.Join(harness.Node("n", "pool=gpu"))
	reportReady(h, "n", 0)
	require.True(t, h.Held("n"))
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
- {name: later, nodeSelector: pool=later, when: 'true', for: 1m, taints: 't:NoSchedule', protected: true}
- {name: system, nodeSelector: pool=system, taints: 'CriticalAddonsOnly:NoSchedule'}`)
	h.AwaitGate("careful")
	copied := harness.Node("copied", "pool=a")
	copied.Annotations = h.Join(harness.Node("finished", "pool=a")).Annotations
	h.Kubectl("delete", "node", "finished")
	h.Join(harness.Node("finished", "pool=a"))
	h.GoDown()
	h.WithoutBirthPolicy()
	require.False(t, h.Held("finished"), "it has had its taints")
	h.Join(copied)
	require.True(t, h.Held("copied"), "a ledger that a node brings along proves nothing")

	stamped := harness.Node("stamped", "pool=a", birth)
	stamped.Spec.Taints[0].TimeAdded = new(metav1.Now())
	h.Join(stamped)
	require.True(t, h.Held("stamped"), "a birth taint may have the time of the node's creation")
	stamped.Name, stamped.Spec.Taints[0].TimeAdded = "was-open", new(metav1.NewTime(time.Now().Add(time.Minute)))
	h.Join(stamped)
	h.OK(h.As("node-controller").SetTaints("was-open"))

	const never, untilTheTimeout, always = 0, 1, 2
	for _, c := range []struct {
		name, labels string
		want         int
	}{
		{"a", "pool=a", always}, {"b", "pool=b", always}, {"ab", "pool=ab", never}, {"spot", "pool=a,spot=", never},
		{"team", "team=", always}, {"db", "team=x,tier=db", always}, {"web", "team=x,tier=web", never},
		{"three", "gpus=3", always}, {"two", "gpus=2", never}, {"many", "gpus=many", never},
		{"db-2", "", always}, {"db-4", "", never}, {"x.example.com", "", always}, {"x.example-com", "", never},
		{"soft", "pool=soft", never}, {"trial", "pool=trial", never}, {"maybe", "pool=maybe", never}, {"later", "pool=later", never},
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
	h.WithoutBirthPolicy()
	h.Locked(h.As("dev").SetTaints("up"))
	h.Has(h.OK(rescuer.SetTaints("up")))
	for _, name := range []string{"rescued", "by-hand"} {
		h.Join(harness.Node(name, "pool=gpu,zone=a"))
		h.AwaitHeld(name)
	}
	h.Has(h.Register("elsewhere", "pool=gpu,zone=b", pending), pending)
	h.OK(rescuer.SetTaints("rescued"))
	lift := []string{"delete", "validatingadmissionpolicybinding", names.Gate}
	require.ErrorContains(t, h.Open(t.Context(), "by-hand", metav1.PatchOptions{}), "first suspend any GitOps sync of taintkeeper. Then run kubectl "+strings.Join(lift, " "))
	h.Kubectl(lift...)
	harness.Eventually(h, false, func() bool { return h.Held("by-hand") })
	h.Kubectl("taint", "node", "by-hand", corev1.TaintNodeNotReady+":NoSchedule-")

	h.Serve()
	for _, name := range []string{"up", "rescued", "by-hand", "elsewhere"} {
		h.Gets(name, gpu)
	}
	statusSays(h, 1, "does nothing")
}

func TestANodeWhoseLabelsComeLateIsNeverOpenWithoutItsTaints(t *testing.T) {
	const once, tier = "once:NoSchedule", "tier=gpu:NoSchedule"
	h := shared(t)
	h.Policy(protected + `- {name: once, nodeSelector: pool=gpu, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}
- {name: agents, nodeSelector: pool=gpu, taints: '` + starting + `', until: {when: node.spec.unschedulable}}
- {name: general, nodeSelector: tiered, taints: 'tier=general:NoSchedule'}
- {name: tier, nodeSelector: pool=gpu, taints: '` + tier + `'}
- {name: careful, nodeSelector: pool=careful, when: 'false', taints: 't:NoSchedule', protected: true}`)
	startups := []string{cloud, "node.cluster.x-k8s.io/uninitialized:NoSchedule", "karpenter.sh/unregistered:NoExecute"}
	// Some are Ready before their labels come, and some after. Those that are tiered have a ledger, if the webhook or the birth policy saw them.
	var readyFirst, labelledFirst []string
	join := func(when string) {
		for i, startup := range startups {
			labelText := []string{"", "tiered="}[i%2]
			readyFirst, labelledFirst = append(readyFirst, fmt.Sprint("ready-", when, i)), append(labelledFirst, fmt.Sprint("labelled-", when, i))
			h.Register(fmt.Sprint("ready-", when, i), labelText, startup)
			h.Join(harness.Node(fmt.Sprint("labelled-", when, i), labelText, startup))
		}
		h.Register("web-"+when, "tiered=", cloud)
	}
	join("before")
	h.Register("careful", "", cloud)
	h.Has(h.OK(provision(h, "careful", "pool", "careful")))
	h.Register("complete", "pool=gpu,tiered=", cloud)
	h.GoDown()
	for _, name := range []string{"web-before", "complete"} {
		h.OK(provision(h, name, "zone", "a"))
	}
	h.Register("unselected", "", cloud)
	h.Has(h.OK(provision(h, "unselected", "pool", "web")))
	if cluster.HasBirthPolicy() {
		h.AwaitBirthPolicy()
		join("during")
		h.Has(h.OK(provision(h, "web-during", "pool", "web")), "tier=general:NoSchedule")
	} else {
		h.Register("ready-during", "", cloud)
		readyFirst = append(readyFirst, "ready-during")
	}

	for _, name := range readyFirst {
		_, err := provision(h, name, "pool", "gpu")
		require.ErrorContains(t, err, "this node stays closed", name)
	}
	for _, name := range labelledFirst {
		h.OK(provision(h, name, "pool", "gpu"))
		require.True(t, h.Held(name), name)
	}
	statusSays(h, 1, labelledFirst...)

	h.Serve()
	for _, name := range readyFirst {
		h.Has(h.OK(provision(h, name, "pool", "gpu")), gpu, once, starting, tier)
	}
	for _, name := range labelledFirst {
		h.Gets(name, gpu, once, starting, tier)
		require.False(t, h.Held(name), name)
	}
}

func TestALargePolicyLeavesNoHoleInTheGate(t *testing.T) {
	h := alone(t)
	hosts := repeated(2300, "ip-10-0-%d.eu-central-1.compute.internal", ",")
	const host = "host=ip-10-0-2299.eu-central-1.compute.internal"
	// The longest name makes each regular expression cost the most.
	long := strings.Repeat("a23456789.", 25) + "abc"
	for _, c := range []struct {
		rules, name, labels string
		tooLarge            bool
	}{
		{"- {name: r, nodeSelector: 'host in (" + hosts + ")', taints: 't:NoSchedule'}", "n", host, false},
		{"- {name: r, nodeSelector: 'host notin (" + hosts + ")', taints: 't:NoSchedule'}", "n", "", true},
		{repeated(13_500, "- {name: r%d, nodeNames: node-%[1]d, taints: 't:NoSchedule'}", "\n"), "node-13499", "", true},
		{repeated(1200, "- {name: r%d, nodeNames: '*"+strings.Repeat("[a-z]", 15)+"%[1]d', taints: 't:NoSchedule'}", "\n"), long[:230] + strings.Repeat("a", 20) + "7", "", false},
		{repeated(5000, "- {name: r%d, nodeSelector: '!a,!b,!c,!d,!e,!f,!g,k%[1]d', taints: 't:NoSchedule'}", "\n"), "n", "k4999=", false},
	} {
		h.Policy(protected + c.rules)
		h.Await(func() error { _, err := cluster.Output(h.Command(h.Binary, "status")); return err })
		require.Equal(t, c.tooLarge, strings.Contains(statusSays(h, 0, "working"), "the gate has no room for"))
		// While a replica is up, a node that only a stand-in selects gets the ledger that lets it open.
		require.Equal(t, c.tooLarge, len(harness.LedgerOf(h.Register("while-up", "host=ip-10-0-1.example"))) > 0)
		h.StopServing()
		for name, labelText := range map[string]string{"gpu": "pool=gpu", c.name: c.labels, "web": "host=ip-10-0-1.example"} {
			node := harness.Node(name, labelText)
			node.Annotations = map[string]string{names.Probe: "x"} // This keeps the birth policy away.
			h.Join(node)
		}
		h.AwaitHeld(c.name)
		harness.Eventually(h, c.tooLarge, func() bool { return h.Held("web") })
		for _, name := range []string{"gpu", "web"} {
			reportReady(h, name, time.Hour)
			require.Equal(t, name == "gpu", h.Held(name))
		}
		h.Must(h.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		h.Serve()
	}
}

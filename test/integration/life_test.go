package integration

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const (
	starting = "example.com/starting:NoSchedule"
	fence    = "example.com/evict:NoSchedule"
	isSick   = `when: "node.status.conditions.exists(c, c.type == 'Sick' && c.status == 'True')"`
)

var everything = corev1.Toleration{Operator: corev1.TolerationOpExists}

func setSick(h harness.H, node string, sick bool) {
	status := map[bool]string{true: "True", false: "False"}[sick]
	h.OK(h.Kubelet(node).Patch(node+"/status", `{"status":{"conditions":[{"type":"Sick","status":"`+status+`"}]}}`))
}

func says(h harness.H, want string, args ...string) {
	h.T.Helper()
	h.AwaitText(want, func() string {
		stdout, stderr, _ := cluster.Streams(h.Command(h.Binary, args...)) // The text is what is checked.
		return stdout + stderr
	})
}

func TestUntil(t *testing.T) {
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	driver := h.DaemonSet("driver", everything)
	h.DaemonSet("intolerant")
	h.Register("running", "pool=gpu,kubernetes.io/os=linux")
	rule := func(until string) string {
		return "rules: [{name: agents, nodeSelector: pool=gpu, protected: true, taints: '" + starting + "', until: {" + until + "}}]"
	}
	agents := rule("daemonSets: default/driver, csiDrivers: disk.example.com, again: OnReboot, timeout: 3s")
	h.Policy(agents)
	harness.Eventually(h, []string{starting}, func() []string { return h.DryRun(harness.Node("n", "pool=gpu")) })
	says(h, `a cold start can deadlock`, "status")
	says(h, "default/intolerant (it does not tolerate the policy's taint "+starting, "plan", "-f", h.Write("p.yaml", harness.Header+rule("daemonSets: default/intolerant")))
	says(h, "DaemonSet default/typo: it does not exist", "plan", "-f", h.Write("p.yaml", harness.Header+rule("daemonSets: default/typo")))

	node := harness.Node("n", "pool=gpu")
	node.Status.NodeInfo.BootID = "one"
	h.Has(h.RegisterNode(node), starting)
	opened := h.Get("n")
	impostor := harness.PodOf(driver, "n")
	impostor.Name, impostor.OwnerReferences[0].UID = "impostor", "another"
	h.Ready(h.AddPod(impostor), time.Now())
	pod := h.AddPod(harness.PodOf(driver, "n"))
	says(h, `rule "agents" waits for DaemonSet default/driver, CSI driver disk.example.com, since`, "explain", "n")
	h.AwaitText("WaitOverdue", func() string { return h.Kubectl("describe", "node", "n") })
	require.Equal(t, opened.ResourceVersion, h.Get("n").ResourceVersion, "a node that only waits is not written")
	h.Ready(pod, time.Now().Add(time.Hour))
	says(h, `1 node has passed a timeout: rule "agents" waits for CSI driver disk.example.com (on n)`, "status")
	h.Settle()
	require.Len(t, h.AwaitRecords("n", audit.Backfilled, 1), 1, "the pod's readiness is noted once, for the next reboot")

	h.Apply(`{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: "n"}, spec: {drivers: [{name: disk.example.com, nodeID: "n"}]}}`)
	h.Gets("n")
	h.OK(h.Kubelet("n").Patch("n/status", `{"status":{"nodeInfo":{"bootID":"two"}}}`))
	h.Gets("n", starting)
	says(h, "waits for DaemonSet default/driver, since", "explain", "n")
	h.Ready(pod, time.Now().Add(-time.Hour))
	h.Gets("n")
	h.Has(h.Get("running"))
	require.Empty(t, h.Records("", audit.Denied))
}

func TestAFlapCostsOneWriteAFlipAndAStormIsHeld(t *testing.T) {
	h := shared(t)
	for _, name := range []string{"a", "b", "c"} {
		h.Register(name, "pool=gpu")
	}
	rule := func(fields string) string {
		return "rules: [{name: sick, nodeSelector: pool=gpu, " + isSick + ", taints: '" + hand + "', " + fields + "}]"
	}
	h.Policy(rule("for: 1h"))
	for i := range 6 {
		setSick(h, "a", i%2 == 0)
		harness.Eventually(h, i%2 == 0, func() bool { return len(harness.LedgerOf(h.Get("a"))) > 0 })
	}
	h.Settle()
	for _, r := range h.AwaitRecords("a", audit.Backfilled, 6) {
		require.Empty(t, r.Changes)
	}

	h.Policy(rule("for: 1s, clearAfter: 1s, maxNodes: 50%"))
	setSick(h, "a", true)
	setSick(h, "b", true)
	h.Gets("a", hand)
	h.Gets("b", hand)
	setSick(h, "c", true)
	says(h, `rule "sick" is held: it would taint 3 nodes, more than its maxNodes (2)`, "status")
	h.Has(h.OK(h.As("dev").Label("c", "other", "edit")))
	setSick(h, "a", false)
	h.Gets("a")
	h.Gets("c", hand)
}

func appPod(name, node string, tolerations ...corev1.Toleration) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}, Spec: harness.PodSpec(node, tolerations...)}
}

func TestAPlainNoExecuteWaitsOnlyForABudget(t *testing.T) {
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	for _, name := range []string{"budgeted", "free", "dead", "hasty"} {
		h.Register(name, "pool="+name)
		h.Ready(h.AddPod(appPod(name, name, corev1.Toleration{Key: "example.com/evict", Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(60))})), time.Now())
		if name != "free" {
			h.Budget(name, name, 0)
		}
	}
	h.OK(h.Kubelet("dead").Patch("dead/status", `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`))
	h.Policy("evictionInterval: 100ms\nrules:\n- {name: retire, nodeNames: [budgeted, free, dead], maxEvictingNodes: 3, taints: '" + evict + "'}\n" +
		"- {name: hasty, nodeNames: hasty, drain: false, taints: '" + evict + "'}")
	for _, name := range []string{"free", "dead", "hasty"} {
		h.Gets(name, evict)
	}
	h.Gets("budgeted", fence)
	require.False(t, slices.ContainsFunc([]string{"budgeted", "free", "dead", "hasty"}, h.Terminating))
	h.AwaitText("DrainBlocked", func() string { return h.Kubectl("describe", "node", "budgeted") })
	says(h, `warning: rule "retire" is draining the node; The disruption budget budgeted`, "status")
	harness.Eventually(h, 1.0, func() float64 { return h.Metric(`taintkeeper_rule_nodes\{rule="retire",state="blocked`) })

	h.Budget("budgeted", "budgeted", 1)
	harness.Eventually(h, true, func() bool { return h.Terminating("budgeted") })
	h.Kubectl("delete", "pod", "budgeted", "--namespace=default", "--force")
	h.Gets("budgeted", evict, fence) // Its pod would come back.
}

func TestDrain(t *testing.T) {
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Register("n", "pool=old")
	app := func(name string, tolerations ...corev1.Toleration) *corev1.Pod {
		return appPod(name, "n", tolerations...)
	}
	static := app("static")
	static.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"}
	spared := []string{h.AddPod(static), h.AddPod(app("tolerant", everything)), h.AddPod(harness.PodOf(h.DaemonSet("logs"), "n"))}
	for _, name := range []string{"till", "twice"} {
		h.Ready(h.AddPod(app(name)), time.Now())
	}
	h.Budget("till-budget", "till", 0)
	h.Budget("one", "twice", 1)
	h.Budget("two", "twice", 1)

	retire := "evictionInterval: 100ms\nrules: [{name: retire, nodeSelector: pool=old, taints: '" + evict + "', drain: {timeout: 1s}}]"
	h.Policy(retire)
	h.Gets("n", fence)
	for _, args := range [][]string{{"status"}, {"nodes", "n"}, {"explain", "n"}} {
		says(h, "The disruption budget till-budget needs", args...)
	}
	says(h, "more than one PodDisruptionBudget", "backfill")
	h.AwaitText("DrainOverdue", func() string { return h.Kubectl("describe", "node", "n") })
	require.False(t, h.Terminating("till") || h.Terminating("twice"))

	h.OK(h.As("dev").Label("n", "pool", "kept"))
	h.Gets("n")
	h.Budget("till-budget", "till", 1)
	h.Kubectl("delete", "pdb", "two", "--namespace=default")
	require.False(t, h.Terminating("till"), "the drain has stopped")
	h.OK(h.As("dev").Label("n", "pool", "old"))
	harness.Eventually(h, true, func() bool { return h.Terminating("till") && h.Terminating("twice") })
	h.Has(h.Get("n"), fence)
	h.OK(h.Kubelet("n").Patch("n/status", `{"status":{"volumesInUse":["kubernetes.io/csi/disk"]}}`))
	h.Kubectl("delete", "pods", "till", "twice", "--namespace=default", "--force")
	says(h, "its volumes are still in use", "status")
	h.OK(h.Kubelet("n").Patch("n/status", `{"status":{"volumesInUse":null}}`))
	h.Gets("n", evict)
	require.False(t, slices.ContainsFunc(spared, h.Terminating))
}

func TestAFieldWhoseChartValueIsOff(t *testing.T) {
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Register("n", "")
	rules := map[string]string{
		"rbac.until":               "{name: u, nodeSelector: pool=new, taints: '" + starting + "', until: {csiDrivers: disk.example.com}}",
		"rbac.drain":               "{name: d, nodeSelector: pool=old, taints: '" + evict + "', drain: {}}",
		"tolerationPolicy.enabled": "{name: t, nodeSelector: pool=pci, taints: 'pci:NoSchedule', toleratedBy: {namespaces: pci}}",
	}
	h.Policy("rules: [" + strings.Join(slices.Sorted(maps.Values(rules)), ", ") + "]")
	h.Must(h.Helm("rbac.until=false", "rbac.drain=false", "tolerationPolicy.enabled=false"))
	h.Serve()

	// A rule that is in force is reported, and evicts nothing.
	h.OK(h.As("dev").Label("n", "pool", "old"))
	for value := range rules {
		says(h, value+": true", "status")
	}
	h.SettleWithFrozen(1)
	require.NotContains(t, harness.TaintsOf(h.Get("n")), evict)

	h.Policy("rules: []")
	for value, rule := range rules {
		_, err := h.WritePolicy(map[string]string{"policy.yaml": harness.Header + "rules: [" + rule + "]"})
		require.ErrorContains(t, err, "needs the chart value "+value+": true")
	}
}

// leaderChangesMidway is a fault: each of two waits begins under one leader and ends under another.
func leaderChangesMidway(f *fleet) {
	name := fmt.Sprint("life-", f.random.Int())
	key := func(text string) { f.load.editPolicy(func(p *policyState) { p.life = text }) }
	since := func(phase string) (at string) {
		pattern := regexp.MustCompile(`"phase":"` + phase + `","since":"([^"]+)"`)
		harness.Eventually(f.H, true, func() bool {
			at = pattern.FindString(f.Get(name).Annotations[names.Ledger])
			return at != ""
		})
		return at
	}
	across := func(phase string) {
		before, leader := since(phase), f.leader()
		old := f.replicas[leader]
		f.start(leader)
		old.Stop()
		f.leader()
		f.load.advance(10)
		require.Equal(f.T, before, since(phase))
	}
	rule := "rules: [{name: life, nodeNames: " + name + ", " + isSick + ", taints: 'example.com/life:NoExecute', drain: {}, for: "

	f.Register(name, "")
	f.Ready(f.AddPod(appPod(name, name)), time.Now())
	f.Budget(name, name, 0)
	key(rule + "1h}]")
	setSick(f.H, name, true)
	across("starting")
	key(rule + "1s}]")
	across("draining")
	require.False(f.T, f.Terminating(name))
	f.Budget(name, name, 1)
	harness.Eventually(f.H, true, func() bool { return f.Terminating(name) })
	f.Kubectl("delete", "pod", name, "--namespace=default", "--force")
	harness.Eventually(f.H, true, func() bool { return slices.Contains(harness.TaintsOf(f.Get(name)), "example.com/life:NoExecute") })
	key("rules: []")
}

//go:build linux

package kubelets

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const (
	gpu       = "nvidia.com/gpu=true:NoSchedule"
	evict     = "example.com/evict:NoExecute"
	protected = "rules:\n- {name: gpu, nodeSelector: pool=gpu, taints: '" + gpu + "', protected: true, allow: {groups: ops}}\n"
)

// TestCluster runs its steps in order on one cluster. After the first, each starts
// from the default chart, three ready nodes with no taint, and the policy protected.
func TestCluster(t *testing.T) {
	s := startSite(t)
	s.powerOn("n1", "")
	s.powerOn("n2", "")
	s.powerOn("n3", "")
	s.awaitReady(allHosts...)
	s.Must(s.makeDeploy(cluster.Root(), newImage))
	s.awaitRollout()
	s.awaitStatus(0, "apply -f policy.yaml")

	for _, step := range []struct {
		name string
		run  func(site)
	}{
		{"a kubelet's node is born tainted, and audit finds a denial in the pods' logs", bornTaintedAndDenied},
		{"NoExecute evicts a running pod, and a replica leaves too", eviction},
		{"a when can name a time zone", timeZones},
		{"a rolling upgrade under writes fails no call", rollingUpgrade},
		{"replicas spread over unevenly loaded nodes, with and without zones", spread},
		{"a drained node gets no replica back", drain},
		{"a replica leaves a node that has died", death},
		{"no workload starts before a slow DaemonSet is ready, and a reboot brings the taint back", slowDaemonSet},
		{"a pool is retired within its budget", retirement},
		{"three nodes are rolled one at a time, within a budget", roll},
		{"another team's pod is kept off a dedicated pool, also with nodeName", dedicatedPool},
		{"the Job and the CronJob backfill", jobs},
		{"the replicas can use the host's network", hostNetwork},
		{"a whole cluster starts from cold", coldStart},
		{"an upgrade from the last release waits for a toleration", upgradeOnTaintedNodes},
		{"uninstalling leaves nothing behind", uninstall},
	} {
		passed := t.Run(step.name, func(t *testing.T) {
			s := s
			s.T = t
			s.Policy(protected)
			s.awaitStatus(0)
			step.run(s)
		})
		if !passed {
			t.Fatal(s.Kubectl("get", "nodes,pods,jobs", "--all-namespaces", "-owide"))
		}
	}
}

// idleHost returns the host that has no replica.
func (s site) idleHost() string {
	return allHosts[slices.IndexFunc(allHosts, func(name string) bool { return !slices.Contains(s.replicaHosts(), name) })]
}

func bornTaintedAndDenied(s site) {
	host := s.idleHost()
	s.powerOff(host)
	s.Kubectl("delete", "node", host)
	versions := s.WatchNodes()
	s.powerOn(host, "pool=gpu")
	s.awaitReady(host)
	s.Has(versions.First(host), gpu)

	s.Denied(s.As("mallory").SetTaints(host))
	out, notices := s.Run(0, "audit", "--decision=denied")
	require.Regexp(s.T, `denied +`+host+` +mallory +remove taint `+gpu, out)
	require.Empty(s.T, notices, "taintkeeper's other log lines are no damaged records")
	require.Contains(s.T, s.Kubectl("logs", "deployment/"+names.App), `"version":"v9.9.9","namespace":"taintkeeper-system","uid":65532`)
	s.Has(s.OK(s.As("ops", "ops").Label(host, "pool", "web")))
}

func eviction(s site) {
	host := s.replicaHosts()[0]
	s.runPod("plain", host, corev1.PodSpec{}, nil)
	s.runPod("tolerant", host, corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "example.com/evict", Operator: corev1.TolerationOpExists}}}, nil)
	s.Policy(protected + "- {name: retire, nodeNames: " + host + ", taints: '" + evict + "'}")
	harness.Eventually(s.H, "pod/tolerant", func() string { return s.Kubectl("get", "pods", "--namespace=default", "-oname") })
	s.awaitReplicasBeside(host)
	s.Policy(protected)
	s.Gets(host)
	s.awaitRollout()
}

func (s site) podUIDs() (uids []types.UID) {
	for _, pod := range s.pods() {
		if pod.DeletionTimestamp == nil {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

func timeZones(s site) {
	s.Policy(protected + `- {name: zoned, nodeNames: zoned, taints: 'zoned:NoSchedule', when: "timestamp('2030-01-01T12:00:00Z').getHours('Asia/Tokyo') == 21"}`)
	harness.Eventually(s.H, []string{"zoned:NoSchedule"}, func() []string { return s.DryRun(harness.Node("zoned", "")) })
}

func rollingUpgrade(s site) {
	before := s.podUIDs()
	s.UnderLoad(func() { s.deploy("podAnnotations.rolled=once") })
	require.NotSubset(s.T, before, s.podUIDs()[:1])
	require.Len(s.T, slices.Compact(s.replicaHosts()), 2)
}

func spread(s site) {
	for _, host := range []string{"n2", "n3"} {
		room := s.Get(host).Status.Allocatable
		s.runPod("load-"+host, host, corev1.PodSpec{}, corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewMilliQuantity(room.Cpu().MilliValue()*3/5, resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(room.Memory().Value()*3/5, resource.BinarySI),
		})
	}
	replace := func() []string {
		s.Kubectl("rollout", "restart", "deployment", names.App)
		s.awaitRollout()
		return s.replicaHosts()
	}
	require.Len(s.T, slices.Compact(replace()), 2)

	s.Kubectl("label", "nodes", "n1", "n2", corev1.LabelTopologyZone+"=a")
	s.Kubectl("label", "nodes", "n3", corev1.LabelTopologyZone+"=b")
	require.Contains(s.T, [][]string{{"n1", "n3"}, {"n2", "n3"}}, replace())
	s.Kubectl("label", "nodes", "--all", corev1.LabelTopologyZone+"-")
}

func drain(s site) {
	host := s.replicaHosts()[0]
	s.UnderLoad(func() {
		s.Kubectl("drain", host, "--timeout=2m")
		s.awaitReplicasBeside(host)
	})
	s.Kubectl("uncordon", host)
	s.awaitReady(host)
}

func death(s site) {
	host := s.replicaHosts()[0]
	s.powerOff(host)
	_, notices := s.Run(1, "audit")
	require.Regexp(s.T, "node "+host+" did not answer|no route to host", notices)
	s.awaitStatus(1, "1 of 2 replicas")

	s.awaitReplicasBeside(host)
	s.awaitStatus(0)
	s.powerOn(host, "")
	s.awaitReady(host)
	s.awaitRollout()
}

func jobs(s site) {
	tier := func(value string) string {
		return protected + "- {name: tier, nodeNames: n1, taints: 'tier=" + value + ":PreferNoSchedule'}\n"
	}
	values := []string{"backfill.continuous=false", "backfill.job.enabled=true"}
	s.deploy(values[0])
	s.Policy(tier("job"))
	s.Has(s.Get("n1"))
	s.deploy(values...)
	s.Has(s.Get("n1"), "tier=job:PreferNoSchedule")

	// A hook that failed would make --rollback-on-failure undo the very edit that pauses.
	s.Policy(tier("paused") + "paused: true")
	s.deploy(values...)
	s.Policy(tier("job") + "- {name: wide, allNodes: true, taints: '" + evict + "'}")
	s.deploy(values...)
	s.Has(s.Get("n1"), "tier=job:PreferNoSchedule")

	// No pod can be made with this class, so the hook fails.
	require.Error(s.T, s.makeDeploy(cluster.Root(), newImage, "--timeout=5s", "--set=priorityClassName=missing"))
	harness.Eventually(s.H, "", func() string { return s.Kubectl("get", "jobs", "-oname") })

	s.Policy(tier("cron"))
	s.deploy(values[0], "backfill.cronJob.enabled=true", "backfill.cronJob.schedule='* * * * *'")
	s.awaitCronJob()
	s.Has(s.Get("n1"), "tier=cron:PreferNoSchedule")
	s.deploy()
	s.Policy(protected)
	s.Gets("n1")
}

func hostNetwork(s site) {
	s.UnderLoad(func() { s.deploy("hostNetwork=true") })
	for _, pod := range s.pods() {
		require.Equal(s.T, pod.Status.HostIP, pod.Status.PodIP)
	}
	s.awaitStatus(0)
	s.UnderLoad(func() { s.deploy() })
}

// coldStart loses every node at once. New ones register while no replica runs, and a closing
// rule selects each of them, so the gate must give way where the replicas can run, and only there.
func coldStart(s site) {
	const system = "CriticalAddonsOnly:NoSchedule"
	s.deploy("gate.timeout=5s")
	s.Policy(protected + "- {name: system, nodeSelector: pool=system, taints: '" + system + "'}")
	s.AwaitGate("system")
	for _, host := range allHosts {
		s.powerOff(host)
	}
	s.Kubectl("delete", "nodes", "--all")
	s.Kubectl("delete", "pods", "--all", "--force")
	s.Must(s.RestartAPIServer())

	versions := s.WatchNodes()
	s.powerOn("n1", "pool=system")
	s.powerOn("n2", "pool=system")
	s.powerOn("n3", "pool=gpu")
	s.awaitReady(allHosts...)
	s.awaitRollout()
	s.Gets("n1", system)
	s.Gets("n3", gpu)
	s.Has(versions.First("n3"))
	for _, node := range versions.All("n3") {
		require.True(s.T, cluster.Closed(node) || slices.Contains(harness.TaintsOf(node), gpu), "n3 was open without its taint")
	}
	s.Has(s.OK(s.As("ops", "ops").Label("n3", "pool", "web")))
	s.deploy()
}

func upgradeOnTaintedNodes(s site) {
	s.helm("uninstall", names.App, "--wait", "--cascade=foreground")
	s.Must(s.makeDeploy(filepath.Join(*work, cluster.LastRelease), oldImage))
	s.awaitRollout()
	s.Policy(protected + "- {name: dedicated, nodeNames: 'n?', taints: 'dedicated=infra:NoSchedule', protected: true}")
	for _, host := range allHosts {
		s.Gets(host, "dedicated=infra:NoSchedule")
	}
	old, versions := s.podUIDs(), s.WatchNodes()

	s.Must(s.makeDeploy(cluster.Root(), newImage))
	toleration := `{key: "dedicated", operator: Exists}`
	s.awaitStatus(1, "extraTolerations: ["+toleration+"]")
	require.Subset(s.T, s.podUIDs(), old)
	_, err := s.As("dev").SetTaints("n1")
	require.Error(s.T, err)

	s.Must(s.makeDeploy(cluster.Root(), dockerImage, "--values="+s.Write("values.yaml", "extraTolerations: ["+toleration+"]")))
	s.awaitRollout()
	s.awaitStatus(0)
	s.Denied(s.As("dev").SetTaints("n1"))
	for _, host := range allHosts {
		require.Len(s.T, versions.States(host), 1, "the taints and the ledger of %s changed", host)
	}

	// These are the changelog's steps for going back.
	s.Policy(protected)
	s.Gets("n1")
	s.Gets("n2")
	s.Kubectl("scale", "deployment", names.App, "--replicas=0")
	harness.Eventually(s.H, 0, func() int { return len(s.pods()) })
	s.helm("rollback", names.App, "1", "--force-conflicts")
	s.awaitRollout()
	require.Equal(s.T, oldImage, s.pods()[0].Spec.Containers[0].Image)
	s.Gets("n3")
	s.deploy()
}

func uninstall(s site) {
	s.Has(s.OK(s.As("dev").Label("n1", "pool", "gpu")), gpu)
	s.helm("uninstall", names.App, "--wait", "--cascade=foreground")
	s.Run(0, "cleanup", "--taints", "--yes")
	s.Kubectl("delete", "namespace", names.Namespace)
	kinds := "all,clusterroles,clusterrolebindings,roles,rolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations," +
		"validatingadmissionpolicies,validatingadmissionpolicybindings,resourcequotas"
	require.NotContains(s.T, s.Kubectl("get", kinds, "--all-namespaces", "-oname"), names.App)
	for _, node := range s.Nodes() {
		s.Has(&node)
		require.Empty(s.T, harness.LedgerOf(&node))
	}
}

// awaitCronJob waits for a run on the CronJob's own schedule, which is at most a minute away.
func (s site) awaitCronJob() {
	s.Must(cluster.AwaitUpTo(3*time.Minute, func() error {
		if out := s.Kubectl("get", "jobs", "-ojsonpath={.items[*].status.succeeded}"); !strings.Contains(out, "1") {
			return fmt.Errorf("no Job has succeeded: %s", s.Kubectl("get", "jobs,pods"))
		}
		return nil
	}))
}

package integration

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func TestStatusExplainAndCompletion(t *testing.T) {
	h := shared(t)
	h.Policy(protected + "- {name: web, nodeSelector: pool=web, taints: 'web:NoSchedule'}")
	h.Join(harness.Node("gpu-1", "pool=gpu", hand))
	h.OK(h.As("dev").Label("gpu-1", "pool", "other"))
	before := versions(h)

	out, _ := h.Run(0, "status")
	require.Equal(t, 3, strings.Count(out, "reached"), out)
	require.Equal(t, before, versions(h))
	require.Empty(t, h.Records("", "denied"))

	out, _ = h.Run(0, "explain", "gpu-1")
	for _, want := range []string{
		`protected by rule "gpu"; may be removed by group ops`, "after a relabel, by dev", "belongs to Kubernetes",
		"no rule declares it", "nodeSelector needs pool=web, and the node has pool=other",
	} {
		require.Contains(t, out, want)
	}
	out, _ = h.Run(0, "__complete", "explain", "gp")
	require.Equal(t, "gpu-1\n:4\n", out)
}

func TestEveryMetricThatTheChartNamesIsServed(t *testing.T) {
	h := shared(t)
	h.Policy(grants)
	harness.Eventually(h, 2.0, func() float64 { return h.Metric(`taintkeeper_team_policy_valid`) })
	h.Policy(grants + "rules: [{name: trial, allNodes: true, mode: Warn, taints: 'k:NoSchedule'}]")
	h.Register("tried", "")
	harness.Eventually(h, 1.0, func() float64 { return h.Metric(`taintkeeper_rule_nodes\{rule="trial",state="warned`) })
	page, err := cluster.Get("http://" + h.Replica.Metrics + "/metrics")
	require.NoError(t, err)
	files := filepath.Join(cluster.Root(), "deploy", "chart", "files")
	alerts, operations := h.Read(filepath.Join(files, "alerts.yaml")), h.Read(filepath.Join(cluster.Root(), "docs", "operations.md"))
	named := regexp.MustCompile(`taintkeeper_\w+`).FindAllString(alerts+h.Read(filepath.Join(files, "dashboard.json"))+operations, -1)
	require.Greater(t, len(named), 20)
	for _, name := range named {
		require.Regexp(t, `(?m)^(# TYPE )?`+name+`[ {]`, page)
	}
	require.NotRegexp(t, `[{,](node|user)=`, page)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		require.Contains(t, operations, alert[1], "every alert has a remedy")
	}

	// One alert reads the API server's own metric.
	h.StopServing()
	before := h.FailedOpen()
	h.Join(harness.Node("n", ""))
	require.Equal(t, before+1, h.FailedOpen())
}

func pod(name, node string, tolerations ...corev1.Toleration) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default"}, Spec: corev1.PodSpec{
		NodeName: node, Tolerations: tolerations, Containers: []corev1.Container{{Name: "c", Image: "none"}},
	}}
}

func TestThePodsThatPlanNamesAreThePodsEvicted(t *testing.T) {
	needs(t, "kube-controller-manager")
	h := shared(t)
	// Taint eviction finds a node's pods by an index that the lifecycle controller makes. These nodes send no heartbeats.
	manager, err := h.Component("kube-controller-manager", "--controllers=node-lifecycle-controller,taint-eviction-controller",
		"--node-startup-grace-period=1h", "--node-monitor-grace-period=1h")
	require.NoError(t, err)
	defer manager.Kill()
	h.Register("drained", "pool=old")
	h.Register("other", "")
	tolerates := corev1.Toleration{Key: "example.com/evict", Operator: corev1.TolerationOpExists}
	briefly, wrongValue := tolerates, corev1.Toleration{Key: "example.com/evict", Value: "other"}
	briefly.TolerationSeconds, briefly.Effect = new(int64(2)), corev1.TaintEffectNoExecute
	pinned := pod("pinned", "drained")
	pinned.Spec.NodeSelector = map[string]string{"pool": "old"}
	pods := h.Client.CoreV1().Pods("default")
	for _, p := range []*corev1.Pod{
		pinned, pod("plain", "drained"), pod("briefly", "drained", briefly), pod("wrong-value", "drained", wrongValue),
		pod("tolerant", "drained", tolerates), pod("first-counts", "drained", tolerates, briefly), pod("elsewhere", "other"),
	} {
		_, err := pods.Create(t.Context(), p, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	defer h.Kubectl("delete", "pods", "--namespace=default", "--all", "--force")

	text := "evictionInterval: 1ms\nrules: [{name: drain, nodeSelector: pool=old, taints: '" + evict + "'}]"
	out, _ := h.Run(0, "plan", "-o=json", "-f", h.Write("drain.yaml", harness.Header+text))
	var plan impact.Report
	h.Must(json.Unmarshal([]byte(out), &plan))
	var named []string
	for _, workload := range plan.Evicted {
		named = append(named, workload.Pods[0].Name)
	}
	require.Equal(t, []string{"briefly", "pinned", "plain", "wrong-value"}, named)
	require.EqualValues(t, 2, plan.Evicted[0].Pods[0].AfterSeconds)
	require.Len(t, plan.Unschedulable, 1)
	require.Equal(t, "Pod/pinned", plan.Unschedulable[0].Owner)

	h.Policy(text)
	harness.Eventually(h, named, func() (evicted []string) {
		list, err := pods.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		for _, p := range list.Items {
			if p.DeletionTimestamp != nil {
				evicted = append(evicted, p.Name)
			}
		}
		return slices.Sorted(slices.Values(evicted))
	})
}

// startReplicaPod does what the Deployment's controller and a kubelet would. The namespace
// enforces the restricted Pod Security level, so this shows that the pod passes it.
func startReplicaPod(h harness.H, name, node string) {
	deployment, err := h.Client.AppsV1().Deployments(names.Namespace).Get(h.T.Context(), names.App, metav1.GetOptions{})
	h.Must(err)
	p := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
	p.Name, p.Spec.NodeName = name, node
	pods := h.Client.CoreV1().Pods(names.Namespace)
	_, err = pods.Create(h.T.Context(), p, metav1.CreateOptions{})
	h.Must(err)
	_, err = pods.Patch(h.T.Context(), name, types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`), metav1.PatchOptions{}, "status")
	h.Must(err)
}

// The API server fetches logs from kubelets, so this test plays one.
func TestAuditReadsEveryReplicasLog(t *testing.T) {
	h := shared(t)
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.Split(r.URL.Path, "/")[3]
		if name == "dead-4" {
			<-r.Context().Done()
			return
		}
		fmt.Fprintf(w, "{\"time\":\"\",\"level\":\"INFO\",\"msg\":\"\"}\n{\"time\":\"2030-01-01T0\n{\"time\":\"2030-01-01T00:00:0%sZ\",\"decision\":\"denied\",\"node\":\"n\",\"user\":\"via-%s\"}\n", name[len(name)-1:], name)
	}))
	defer kubelet.Close()
	_, port, _ := net.SplitHostPort(kubelet.Listener.Addr().String())
	h.Register("n", "")
	h.OK(h.Kubelet("n").Patch("n/status",
		`{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":`+port+`}}}}`))
	defer h.Kubectl("delete", "pods", "--all", "--force")
	start := func(name string) { startReplicaPod(h, name, "n") }
	_, err := h.Client.CoreV1().Pods(names.Namespace).Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "lax"}, Spec: pod("", "").Spec}, metav1.CreateOptions{})
	require.ErrorContains(t, err, "violates PodSecurity")
	start("a-2")
	start("b-1")

	out, notices := h.Run(0, "audit")
	require.Regexp(t, `(?s)via-b-1.*via-a-2`, out)
	require.Contains(t, notices, "Passed over 2 lines", "of each pod's lines only the torn one counts")

	follower, err := h.Spawn(h.Command(binary, "audit", "--follow"))
	require.NoError(t, err)
	h.AwaitText("via-a-2", func() string { return h.Read(follower.Log) })
	start("c-3")
	h.AwaitText("via-c-3", func() string { return h.Read(follower.Log) })
	follower.Stop()
	require.True(t, follower.ProcessState.Success())

	start("dead-4")
	out, notices = h.Run(1, "audit")
	require.Contains(t, out, "via-c-3")
	require.Contains(t, notices, "pod dead-4: node n did not answer")
}

func TestTheAlertRules(t *testing.T) {
	promtool, err := cluster.Tool("promtool")
	harness.SkipOutsideCI(t, err)
	cases := filepath.Join("testdata", "alerts.yaml")
	_, err = cluster.Output(exec.Command(promtool, "test", "rules", cases))
	require.NoError(t, err)

	h := harness.H{T: t}
	rules := h.Read(filepath.Join(cluster.Root(), "deploy", "chart", "files", "alerts.yaml"))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		require.Contains(t, h.Read(cases), `alertname="`+alert[1]+`"`, "every alert has a case in which it fires")
	}
}

func TestAReplicaThatIsNeverReadySaysSoInItsMetrics(t *testing.T) {
	h := shared(t)
	require.EqualValues(t, 1, h.Metric("taintkeeper_ready"))
	// Its ServiceAccount may read nothing in this namespace.
	r, err := h.Launch(binary, cluster.FreePort(), "--namespace=default")
	require.NoError(t, err)
	defer r.Stop()
	h.AwaitText("\ntaintkeeper_ready 0\n", func() string { page, _ := cluster.Get("http://" + r.Metrics + "/metrics"); return page })
}

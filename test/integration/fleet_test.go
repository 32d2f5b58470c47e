package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// rendered returns the path of a policy's ConfigMap.
func rendered(h harness.H, text, confirm string) string {
	manifest, err := json.Marshal(corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap, Annotations: map[string]string{names.Confirm: confirm}},
		Data:       map[string]string{"policy.yaml": harness.Header + text},
	})
	h.Must(err)
	return h.Write("rendered.json", string(manifest))
}

func hashOf(h harness.H, text string) string { return hashIn(h, "validate", rendered(h, text, "")) }

// The oracle is the cluster's own answer to a dry run.
func TestPlanCheckSaysWhatTheClusterWould(t *testing.T) {
	h := own(t)
	h.Must(h.Helm("rbac.until=false"))
	h.Serve()
	h.Register("n", "pool=gpu")
	sync := func(text, confirm string) {
		h.Kubectl("apply", "-f", rendered(h, text, confirm))
		h.Run(0, "status", "--wait", "--policy="+hashOf(h, text))
	}
	agree := func(status int, text, confirm string, flags ...string) {
		t.Helper()
		file := rendered(h, text, confirm)
		_, err := h.Cluster.Kubectl("", "-n", names.Namespace, "apply", "--dry-run=server", "-f", file)
		require.Equal(t, status == 0, err == nil, "%s: %v", text, err)
		h.Run(status, append([]string{"plan", "--check", "-f", file}, flags...)...)
	}
	const other, strict = "0123456789abcdef", protected + "confirmAbove: 5\n"
	weak := hashOf(h, plain)

	sync(protected, "")
	agree(0, protected+"# a comment", "")
	agree(1, plain, "")
	agree(1, plain, other)
	agree(0, plain, other+", "+weak)
	agree(1, plain, "", "--against", h.Write("main.yaml", harness.Header+plain))
	awaits := protected + "- {name: u, nodeSelector: pool=new, taints: 'u:NoSchedule', until: {csiDrivers: disk.example.com}}"
	agree(1, awaits, hashOf(h, awaits))

	// A hash that has stood there since its policy was in force is spent, once the edit after it can no longer be undone.
	sync(plain, weak)
	sync(protected, weak)
	sync(strict, weak)
	agree(1, plain, weak)
	agree(0, plain, weak+","+weak)

	sourced := protected + "- {name: s, source: {apiVersion: v1, kind: Service, nodeNameFrom: metadata.name}, taints: 's:NoSchedule'}\nconfirmAbove: 5"
	agree(1, sourced, "")
	agree(0, sourced, hashOf(h, sourced))
}

func TestPlanCheckCountsTheKeysThatASyncLeaves(t *testing.T) {
	const hot = "{name: hot, nodeNames: x, taints: 'hot:NoSchedule'}"
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	for _, side := range []string{"--server-side=false", "--server-side"} {
		h.Kubectl("delete", "configmap", names.PolicyConfigMap, "--ignore-not-found")
		h.Kubectl("apply", side, "-f", rendered(h, protected, ""))
		h.Run(0, "apply", "--yes", "-f", h.Write("hotfix.yaml", harness.Header+"rules: ["+hot+"]"))
		for text, status := range map[string]int{protected + "# a comment": 0, protected + "- " + hot: 1, plain: 1} {
			file := rendered(h, text, hashOf(h, text))
			_, err := h.Cluster.Kubectl("", "-n", names.Namespace, "apply", side, "--dry-run=server", "-f", file)
			require.Equal(t, status == 0, err == nil, "%s: %v", text, err)
			out, said := h.Run(status, "plan", "--check", "-f", file)
			require.Contains(t, out+said, "which a sync leaves: hotfix.yaml")
		}
	}
}

func TestStatusWaitsAndExitsAsApplyDoes(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	for _, name := range []string{"a", "b"} {
		h.Register(name, "pool=gpu")
	}
	hash := hashOf(h, protected)
	_, said := h.Run(1, "status", "--wait", "--policy="+hash, "--timeout=2s")
	require.Contains(t, said, hash+" is not in force")

	// The wait begins before there is a ConfigMap or a replica.
	waited := make(chan error, 1)
	go func() {
		_, err := cluster.Output(h.Command(h.Binary, "status", "--wait", "--policy="+hash, "--timeout=2m"))
		waited <- err
	}()
	h.Kubectl("apply", "-f", rendered(h, protected, ""))
	h.Serve()
	h.Must(<-waited)
	h.Has(h.Get("a"), gpu)
	h.Has(h.Get("b"), gpu)

	h.Kubectl("apply", "-f", rendered(h, protected+"- {name: wide, allNodes: true, taints: '"+evict+"'}", ""))
	out, _ := h.Run(3, "status", "--wait")
	require.Contains(t, out, "2 held")

	// With no --policy it follows an edit that is made while it waits, here for the second node's turn.
	slow := protected + "- {name: wide, allNodes: true, maxEvictingNodes: 2, taints: '" + evict + "'}\nevictionInterval: 1h"
	h.Kubectl("apply", "-f", rendered(h, slow, hashOf(h, slow)))
	cmd := h.Command(h.Binary, "status", "--wait", "--timeout=2m")
	p, err := h.Spawn(cmd)
	h.Must(err)
	h.AwaitText("1 node to go", func() string { return h.Read(p.Log) })
	h.Kubectl("apply", "-f", rendered(h, protected, ""))
	harness.Eventually(h, false, p.Running)
	require.Zero(t, cmd.ProcessState.ExitCode(), h.Read(p.Log))
	require.Contains(t, h.Read(p.Log), "Policy "+hash+" is in force")

	// These were stored in an outage, and no wait would put them in force.
	for text, want := range map[string]string{plain: "needs confirming", "rulez: []": `unknown field "rulez"`} {
		h.StopServing()
		h.Kubectl("apply", "-f", rendered(h, text, ""))
		h.Serve()
		_, said = h.Run(1, "status", "--wait", "--timeout=1m")
		require.Contains(t, said, want)
		require.NotContains(t, said, "--timeout")
	}
}

func TestOneClusterThatHangsDelaysNoOther(t *testing.T) {
	h := shared(t)
	h.Register("n", "pool=gpu")
	released := make(chan struct{})
	hung := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-released:
			w.WriteHeader(http.StatusUnauthorized)
		case <-r.Context().Done():
		}
	}))
	defer hung.Close()
	config := clientcmd.GetConfigFromFileOrDie(h.Kubeconfig)
	here := config.Contexts[config.CurrentContext]
	config.Clusters["hung"] = &clientcmdapi.Cluster{Server: hung.URL, InsecureSkipTLSVerify: true}
	config.Contexts = map[string]*clientcmdapi.Context{"east": here, "west": here, "hung": {Cluster: "hung", AuthInfo: here.AuthInfo}}
	h.Must(clientcmd.WriteToFile(*config, h.Path("fleet")))
	fleet := "--kubeconfig=" + h.Path("fleet")

	// Standard input is planned on each, and the worst status wins.
	plan := func(contexts string) (clusters []string, status int) {
		cmd := h.Command(h.Binary, "plan", fleet, "-f-", "--exit-code", "-ojson", "--timeout=10s", "--contexts="+contexts)
		cmd.Stdin = strings.NewReader(harness.Header + plain)
		out, _ := cluster.Output(cmd)
		var all struct {
			Clusters []struct {
				Context, Error string
				Nodes          []any
			}
		}
		h.Must(json.Unmarshal([]byte(out), &all))
		for _, c := range all.Clusters {
			clusters = append(clusters, fmt.Sprint(c.Context, " ", len(c.Nodes), " ", c.Error != ""))
		}
		return clusters, cmd.ProcessState.ExitCode()
	}
	clusters, status := plan("west,east")
	require.Equal(t, []any{[]string{"west 1 false", "east 1 false"}, 2}, []any{clusters, status})
	clusters, status = plan("hung,east,unknown")
	require.Equal(t, []any{[]string{"hung 0 true", "east 1 false", "unknown 0 true"}, 1}, []any{clusters, status})

	cmd := h.Command(h.Binary, "status", fleet, "--contexts=hung,east", "--timeout=0")
	p, err := h.Spawn(cmd)
	h.Must(err)
	h.AwaitText("== east", func() string { return h.Read(p.Log) })
	require.NotContains(t, h.Read(p.Log), "== hung")
	close(released)
	harness.Eventually(h, false, p.Running)
	require.Equal(t, 1, cmd.ProcessState.ExitCode(), h.Read(p.Log))
}

package bench

import (
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// usage is the wall time of a command, and its peak in MiB.
type usage struct {
	took samples
	peak float64
}

// run runs a command once, which must succeed and print a text.
func (u *usage) run(b testing.TB, cmd *exec.Cmd, prints string) {
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	done := make(chan error)
	u.took = append(u.took, timed(func() {
		require.NoError(b, cmd.Start())
		go func() { done <- cmd.Wait() }()
		// The rusage of a child would count this process's memory too.
		for tick := time.Tick(10 * time.Millisecond); ; {
			select {
			case err := <-done:
				require.NoError(b, err, "%v: %.2000s", cmd.Args, &out)
				return
			case <-tick:
				u.peak = max(u.peak, mebibytes(cmd.Process.Pid, "VmHWM"))
			}
		}
	}))
	require.True(b, strings.Contains(out.String(), prints), "%v does not print %q: %.2000s", cmd.Args, prints, &out)
}

func (u *usage) seconds() float64 { return u.took.quantile(.5) }

// command is one that an admin runs every day, and something that it must print.
type command struct {
	name, prints string
	args         []string
}

const kubectlGetNodes, bareList = "kubectl get nodes", "a bare list"

// timeCommands runs each command in turn, so many times. The policy that plan is given changes one pool's taints.
func (f *fleet) timeCommands(rounds int, policy string) ([]command, map[string]*usage) {
	edited := f.Write("policy.yaml", policy+"- {name: new, nodeSelector: example.com/pool=pool-2, taints: 'example.com/new:NoSchedule'}\n")
	_, err := f.Client.CoreV1().Pods("default").Create(f.T.Context(),
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pending"}, Spec: harness.PodSpec("")}, metav1.CreateOptions{})
	f.Must(err)
	commands := []command{
		{"status", fmt.Sprint(f.size, ", of which 0 due"), []string{"status"}},
		{"nodes", f.name(f.size - 1), []string{"nodes"}},
		{"plan", "example.com/new", []string{"plan", "-f", edited}},
		{"explain pod", "example.com/dedicated", []string{"explain", "pod/default/pending"}},
		{"import nodes", "example.com/dedicated", []string{"import", "nodes"}},
	}
	used := map[string]*usage{kubectlGetNodes: {}, bareList: {}}
	for _, c := range commands {
		used[c.name] = &usage{}
	}
	for range rounds {
		used[kubectlGetNodes].run(f.T, f.KubectlCommand("", "get", "nodes"), f.name(f.size-1))
		used[bareList].took = append(used[bareList].took, timed(func() { f.listBare("nodes") }))
		for _, c := range commands {
			used[c.name].run(f.T, f.Command(f.Binary, c.args...), c.prints)
		}
	}
	return commands, used
}

// listBare is the floor of a command that reads the nodes or the pods: it asks for them all in one request, and throws the
// bytes away. They come compressed, as for kubectl, which is what makes a list bearable over a slow link.
func (f *fleet) listBare(resource string) {
	body, err := f.Client.CoreV1().RESTClient().Get().Resource(resource).
		SetHeader("Accept", runtime.ContentTypeProtobuf).Stream(f.T.Context())
	f.Must(err)
	defer body.Close()
	_, err = io.Copy(io.Discard, body)
	f.Must(err)
}

func BenchmarkCommands(b *testing.B) {
	for _, size := range []struct {
		nodes, rounds int
		target        float64
	}{{50, 21, 1}, {manyNodes, 7, .5}} {
		b.Run(fmt.Sprint(size.nodes), func(b *testing.B) {
			f := newFleet(b)
			f.settleEstate(size.nodes)
			commands, used := f.timeCommands(size.rounds, estatePolicy())
			kubectl := used[kubectlGetNodes].seconds()
			note("%d nodes: kubectl get nodes takes %.0f ms, and a bare list %.2f of that", f.size, 1e3*kubectl, used[bareList].seconds()/kubectl)
			for _, c := range commands {
				report(fmt.Sprintf("%s (%.0f MiB), against kubectl get nodes", c.name, used[c.name].peak), used[c.name].seconds()/kubectl, size.target)
			}
		})
	}
}

// BenchmarkBusyCluster has 30 pods on each node, a team for every 50 nodes, and a roll of all nodes under way.
func BenchmarkBusyCluster(b *testing.B) {
	var all []map[string]*usage
	var commands []command
	var podLists []float64
	for _, size := range []int{manyNodes / 10, manyNodes} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			f := newFleet(b)
			f.settleEstate(size)
			for i := range 30 {
				f.addPods(0, appPod(fmt.Sprint("app", i)))
			}
			var used map[string]*usage
			commands, used = f.timeCommands(3, f.startRollWithTeams(size/50))
			var took samples
			for range 3 {
				took = append(took, timed(func() { f.listBare("pods") }))
			}
			all, podLists = append(all, used), append(podLists, took.quantile(.5))
		})
	}
	require.Len(b, all, 2)
	note("a bare list of the pods: %.2f s at the full size, and %.1f times that of a tenth", podLists[1], podLists[1]/podLists[0])
	for _, c := range commands {
		small, large := all[0][c.name], all[1][c.name]
		note("%s: %.2f s and %.0f MiB at the full size", c.name, large.seconds(), large.peak)
		report(c.name+", time against a tenth of the size", large.seconds()/small.seconds(), 10)
		report(c.name+", memory against a tenth of the size", large.peak/small.peak, 10)
	}
}

// startRollWithTeams returns the main policy, once three nodes are drained and the others are queued.
func (f *fleet) startRollWithTeams(teams int) string {
	grants := "evictionInterval: 1ms\nteams:\n"
	for team := range teams {
		grants += fmt.Sprintf("- {name: t%d, namespace: t%[1]d, nodeSelector: example.com/team=t%[1]d, keys: ['t%[1]d.example.com/*']}\n", team)
	}
	policy := strings.Replace(estatePolicy(), harness.Header, harness.Header+grants, 1) +
		"- {name: firmware, nodeSelector: 'firmware!=new', taints: 'example.com/firmware:NoExecute', maxUnavailable: 3}\n"
	f.use(policy)
	var last string
	for team := range teams {
		name := fmt.Sprint("t", team)
		text := fmt.Sprintf("rules:\n- {name: own, nodeSelector: example.com/capacity=spot, taints: '%s.example.com/own:PreferNoSchedule'}\n", name)
		f.Kubectl("create", "namespace", name)
		_, err := f.As("admin").WriteTeam(name, text, harness.TeamHash(text))
		f.Must(err)
		last = harness.TeamHash(text)
	}
	f.AwaitText(last, f.Status)
	harness.Eventually(f.H, 3, func() float64 { return f.Metric(`taintkeeper_rule_nodes\{rule="firmware",state="drained`) })
	f.awaitBackfill()
	return policy
}

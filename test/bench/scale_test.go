package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const manyNodes, manyRules = 5000, 1000

func BenchmarkPlanner(b *testing.B) {
	var plans []func()
	for _, n := range []int{10, manyRules} {
		p, err := policy.Parse(map[string][]byte{"policy.yaml": []byte(rules(n))})
		require.NoError(b, err)
		w := policy.Write{New: bigNode("n", pool, ours)}
		require.Len(b, p.Mutate(policy.World{}, w).Changes, 1)
		plans = append(plans, func() {
			for range 1000 {
				p.Mutate(policy.World{}, w)
			}
		})
	}
	var few, many samples
	for range 100 {
		few, many = append(few, timed(plans[0])), append(many, timed(plans[1]))
	}
	note("a create takes %.1f µs with 10 rules and %.1f µs with 1,000", 1e3*few.quantile(.5), 1e3*many.quantile(.5))
	report("planner, 1,000 rules against 10", many.quantile(.5)/few.quantile(.5), 1.5)
}

func BenchmarkBackfillAndMemory(b *testing.B) {
	h := harness.Own(b, build(b))
	client, err := kube.Connect(h.Config, names.Namespace)
	h.Must(err)
	nodes := client.CoreV1().Nodes()
	forEach := func(do func(name string, i int) error) time.Duration {
		return timed(func() {
			var group errgroup.Group
			group.SetLimit(backfill.DefaultConcurrency)
			for i := range manyNodes {
				group.Go(func() error { return do(fmt.Sprint("n", i), i) })
			}
			h.Must(group.Wait())
		})
	}
	patches := 0
	patchAll := func() time.Duration {
		patches++
		return forEach(func(name string, _ int) error {
			_, err := nodes.Patch(b.Context(), name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{"note":"%d"}}}`, patches), metav1.PatchOptions{})
			return err
		})
	}
	use := func(text string) {
		_, err := h.WritePolicy(map[string]string{"policy.yaml": text})
		h.Must(err)
		h.AwaitText("policyHash:"+h.PolicyHash(), h.Status)
	}
	touches := func() float64 {
		return harness.Sum(h.Kubectl("get", "--raw=/metrics"), `apiserver_request_total\{\S*dry_run=""\S*resource="nodes"\S*verb="PATCH"`)
	}
	forEach(func(name string, i int) error {
		_, err := nodes.Create(b.Context(), bigNode(name, i%manyRules, ours), metav1.CreateOptions{})
		return err
	})
	bare := patchAll()

	h.Must(h.Install())
	h.Serve("--backfill=false")
	use(rules(manyRules))
	lockTime := func() float64 {
		return harness.Sum(h.Kubectl("get", "--raw=/metrics"), `apiserver_admission_webhook_admission_duration_seconds_sum\{name="lock`)
	}
	filled := timed(func() {
		out, _ := h.Run(0, "backfill")
		require.Contains(b, out, "5000 changed")
	})
	note("of backfill's time, the API server spent %.1f s calling the lock, and taintkeeper %.1f s in its two handlers",
		lockTime()/backfill.DefaultConcurrency, h.Metric("taintkeeper_admission_duration_seconds_sum")/backfill.DefaultConcurrency)
	plain := patchAll()
	note("5,000 nodes: backfill %.1f s, plain patches %.1f s, and %.1f s with no webhook installed", filled.Seconds(), plain.Seconds(), bare.Seconds())
	report("backfill against one plain patch a node", filled.Seconds()/plain.Seconds(), 1.25)
	before := touches()
	h.Run(0, "backfill")
	report("writes by a second backfill", touches()-before, 0)

	// A new process lists every node, backfills them all, and then follows an edit.
	h.Serve()
	harness.Eventually(h, manyNodes, func() float64 { return h.Metric(`taintkeeper_nodes\{state="all`) })
	all := strings.ReplaceAll(rules(manyRules), "=true", "=again")
	var warnings string
	took := timed(func() { warnings, err = h.WritePolicy(map[string]string{"policy.yaml": all}) })
	h.Must(err)
	if !strings.Contains(warnings, "partial") {
		note("kubectl apply previews 5,000 changes in %.2f s", took.Seconds())
	}
	for done := func() float64 { return h.Metric(`taintkeeper_backfill_touches_total\{result="done`) }; done() < manyNodes; {
		last := done()
		harness.Eventually(h, true, func() bool { time.Sleep(time.Second); return done() > last || last >= manyNodes })
	}
	h.Settle()
	before = touches()
	took = timed(func() {
		warnings, err = h.WritePolicy(map[string]string{"policy.yaml": strings.Replace(all, "=again", "=edited", 1)})
	})
	h.Must(err)
	require.Contains(b, warnings, "5 of 5000 nodes will change")
	note("kubectl apply previews one edited rule in %.2f s", took.Seconds())
	h.Settle()
	report("writes after one rule, with 5 nodes, is edited", touches()-before, 5)
	report("serve, resident MiB", mebibytes(h.Replica.Cmd.Process.Pid, "VmRSS"), 120)
	report("serve, peak MiB", mebibytes(h.Replica.Cmd.Process.Pid, "VmHWM"), 200)
}

// BenchmarkPlan plans a NoExecute for every node, which makes every pod count.
func BenchmarkPlan(b *testing.B) {
	binary, dir := build(b), b.TempDir()
	var seconds, peak [2]float64
	for i, scale := range []int{manyNodes / 10, manyNodes} {
		policyFile, clusterFile := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "cluster.json")
		require.NoError(b, os.WriteFile(policyFile, []byte(strings.ReplaceAll(rules(scale/5), "NoSchedule", "NoExecute")), 0o600))
		writeCluster(b, clusterFile, scale)
		var took samples
		for range 3 {
			cmd, done := exec.Command(binary, "plan", "-f", policyFile, "--nodes", clusterFile, "-o", "json"), make(chan error)
			took = append(took, timed(func() {
				require.NoError(b, cmd.Start())
				go func() { done <- cmd.Wait() }()
				// The rusage of a child would count this process's memory too.
				for tick := time.Tick(5 * time.Millisecond); ; {
					select {
					case err := <-done:
						require.NoError(b, err)
						return
					case <-tick:
						peak[i] = max(peak[i], mebibytes(cmd.Process.Pid, "VmHWM"))
					}
				}
			}))
		}
		seconds[i] = took.quantile(.5)
		note("%d nodes and %d pods: %.2f s, %.0f MiB", scale, 30*scale, seconds[i], peak[i])
	}
	report("plan, time against a tenth of the size", seconds[1]/seconds[0], 11)
	report("plan, memory against a tenth of the size", peak[1]/peak[0], 11)
}

func writeCluster(b *testing.B, path string, nodes int) {
	file, err := os.Create(path)
	require.NoError(b, err)
	defer file.Close()
	out := bufio.NewWriter(file)
	encoder := json.NewEncoder(out)
	for i := range nodes {
		name, pool := fmt.Sprint("n", i), i%(nodes/5)
		require.NoError(b, encoder.Encode(bigNode(name, pool, ours)))
		for j := range 30 {
			require.NoError(b, encoder.Encode(corev1.Pod{
				TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("pod-%d-%d", i, j), Namespace: "default",
					OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Name: fmt.Sprintf("app-%d-%d", pool, j), Controller: new(true)}}},
				Spec: corev1.PodSpec{NodeName: name, NodeSelector: map[string]string{"pool": fmt.Sprint("p", pool)}, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
			}))
		}
	}
	require.NoError(b, out.Flush())
}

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

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const manyNodes, manyRules = 5000, 1000

func BenchmarkPlanner(b *testing.B) {
	var plans []func()
	for _, n := range []int{10, manyRules} {
		p, err := behavior.Language.Parse(map[string][]byte{"policy.yaml": []byte(rules(n))})
		require.NoError(b, err)
		w := planner.Write{New: bigNode("n", pool, ours)}
		require.Len(b, planner.Mutate(p, planner.World{}, w).Changes, 1)
		plans = append(plans, func() {
			for range 1000 {
				planner.Mutate(p, planner.World{}, w)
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

// BenchmarkPlan plans a NoExecute for every node, which makes every pod count.
func BenchmarkPlan(b *testing.B) {
	binary, dir := build(b), b.TempDir()
	var seconds, peak [2]float64
	for i, scale := range []int{manyNodes / 10, manyNodes} {
		policyFile, clusterFile := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "cluster.json")
		require.NoError(b, os.WriteFile(policyFile, []byte(strings.ReplaceAll(rules(scale/5), "NoSchedule", "NoExecute")), 0o600))
		writeCluster(b, clusterFile, scale)
		var used usage
		for range 3 {
			used.run(b, exec.Command(binary, "plan", "-f", policyFile, "--nodes", clusterFile, "-o", "json"), "NoExecute")
		}
		seconds[i], peak[i] = used.seconds(), used.peak
		note("%d nodes and %d pods: %.2f s, %.0f MiB", scale, 30*scale, seconds[i], peak[i])
	}
	report("plan with 150,000 pods, peak MiB", peak[1], 292)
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

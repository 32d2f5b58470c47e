// Package bench measures taintkeeper beside its floor and its rival, as ratios
// within one run. Each benchmark does a fixed amount of work: use -benchtime=1x.
package bench

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(floorEnv); dir != "" {
		fmt.Fprintln(os.Stderr, serveFloor(dir))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func build(b *testing.B) string {
	binary, err := cluster.Build(b.TempDir())
	require.NoError(b, err)
	return binary
}

// rules gives each pool a protected taint.
func rules(n int) string {
	var text strings.Builder
	text.WriteString(harness.Header + "rules:\n")
	for i := range n {
		fmt.Fprintf(&text, "- {name: r%d, nodeSelector: 'env=prod,pool=p%[1]d', taints: ['example.com/p%[1]d=true:NoSchedule'], protected: true}\n", i)
	}
	return text.String()
}

// bigNode has 25 labels and 50 images, and is about 10 KB of JSON.
func bigNode(name string, pool int, variant string) *corev1.Node {
	node := harness.Node(name, fmt.Sprintf("env=prod,pool=p%d,variant=%s,kubernetes.io/hostname=%s", pool, variant, name))
	node.Kind, node.APIVersion = "Node", "v1"
	node.Annotations = map[string]string{"node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	for i := range 21 {
		node.Labels[fmt.Sprint("example.com/label-", i)] = fmt.Sprint("value-", i)
	}
	for i := range 50 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{SizeBytes: 1 << 28, Names: []string{
			fmt.Sprintf("r.example.com/app-%d@sha256:%064x", i, i), fmt.Sprintf("r.example.com/app-%d:v1", i),
		}})
	}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: kind, Status: corev1.ConditionFalse, Reason: "Kubelet", Message: "kubelet is posting status"})
	}
	node.Status.Capacity = corev1.ResourceList{"cpu": resource.MustParse("16"), "memory": resource.MustParse("64Gi"), "pods": resource.MustParse("110")}
	node.Status.Allocatable = node.Status.Capacity
	return node
}

type samples []time.Duration

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1))].Seconds()
}

// report prints a figure beside its target. A miss fails nothing: timings depend on the machine.
func report(what string, value float64, atMost float64) {
	verdict := "met"
	if value > atMost {
		verdict = "MISSED"
	}
	fmt.Printf("  %-58s %8.2f   at most %-6g %s\n", what, value, atMost, verdict)
}

func note(format string, args ...any) { fmt.Printf("  "+format+"\n", args...) }

// mebibytes reads VmRSS or VmHWM of a process. It is 0 once the process has ended.
func mebibytes(pid int, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if match := regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status); match != nil {
		kibibytes, _ := strconv.ParseFloat(string(match[1]), 64)
		return kibibytes / 1024
	}
	return 0
}

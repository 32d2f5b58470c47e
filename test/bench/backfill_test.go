package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/backfill"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// chartLimit is the default of resources.limits.memory, in MiB.
const chartLimit = 256

// fleet is a cluster of many nodes, with taintkeeper installed.
type fleet struct {
	harness.H
	nodes         corev1client.NodeInterface
	size, patches int
	// patchType starts as the one that kubectl annotate and kubectl label send.
	patchType types.PatchType
}

func newFleet(b *testing.B) *fleet {
	f := &fleet{H: harness.Own(b, build(b)), patchType: types.MergePatchType}
	client, err := kube.Connect(f.Config, names.Namespace)
	f.Must(err)
	f.nodes = client.CoreV1().Nodes()
	return f
}

func (f *fleet) forEach(from, to int, do func(name string, i int) error) time.Duration {
	return timed(func() {
		var group errgroup.Group
		group.SetLimit(backfill.DefaultConcurrency)
		for i := from; i < to; i++ {
			group.Go(func() error { return do(fmt.Sprint("n", i), i) })
		}
		f.Must(group.Wait())
	})
}

func (f *fleet) register(node *corev1.Node) error {
	if _, err := f.nodes.Create(f.T.Context(), node, metav1.CreateOptions{}); err != nil {
		return err
	}
	return f.Open(f.T.Context(), node.Name, metav1.PatchOptions{})
}

func (f *fleet) growTo(size int) {
	f.forEach(f.size, size, func(name string, i int) error {
		return f.register(bigNode(name, i%manyRules, ours))
	})
	f.size = size
}

func (f *fleet) patch(name, path, value string) error {
	_, err := f.nodes.Patch(f.T.Context(), name, f.patchType, fmt.Appendf(nil, `{"metadata":{%q:{"note":%q}}}`, path, value), metav1.PatchOptions{})
	return err
}

func (f *fleet) patchAll() time.Duration {
	f.patches++
	return f.forEach(0, f.size, func(name string, _ int) error { return f.patch(name, "annotations", fmt.Sprint(f.patches)) })
}

func (f *fleet) use(text string) (warnings string) {
	warnings, err := f.WritePolicy(map[string]string{"policy.yaml": text})
	f.Must(err)
	f.AwaitText("policyHash:"+f.PolicyHash(), f.Status)
	return warnings
}

func (f *fleet) serveAll(flags ...string) {
	f.Serve(flags...)
	harness.Eventually(f.H, float64(f.size), func() float64 { return f.Metric(`taintkeeper_nodes\{state="all`) })
}

func (f *fleet) memory(field string) float64 { return mebibytes(f.Replica.Cmd.Process.Pid, field) }

func (f *fleet) apiMetric(pattern string) float64 {
	return harness.Sum(f.Kubectl("get", "--raw=/metrics"), pattern)
}

func (f *fleet) writes() float64 {
	return f.apiMetric(`apiserver_request_total\{\S*dry_run=""\S*resource="nodes"\S*verb="PATCH"`)
}

// round gives every node a protected taint that it lacks, beside those of earlier rounds.
func round(n int) string {
	var taints []string
	for i := range n + 1 {
		taints = append(taints, fmt.Sprintf("'example.com/round-%d:NoSchedule'", i))
	}
	return strings.ReplaceAll(rules(manyRules), "=true:NoSchedule'", "=true:NoSchedule', "+strings.Join(taints, ", "))
}

// backfillRatio has the leader add a taint to every node, and then sends each one plain patch.
func (f *fleet) backfillRatio(n int) float64 {
	done := func() float64 { return f.Metric(`taintkeeper_backfill_touches_total\{result="done`) }
	goal := done() + float64(f.size)
	_, err := f.WritePolicy(map[string]string{"policy.yaml": round(n)})
	f.Must(err)
	filled := timed(func() {
		f.Must(cluster.AwaitUpTo(10*time.Minute, func() error {
			if left := goal - done(); left > 0 {
				time.Sleep(min(time.Duration(left)*time.Millisecond, time.Second)) // Asking costs the leader time too.
				return fmt.Errorf("%.0f nodes are left", left)
			}
			return nil
		}))
	})
	plain := f.patchAll()
	note("%d nodes: backfill %.1f s, plain patches %.1f s", f.size, filled.Seconds(), plain.Seconds())
	return filled.Seconds() / plain.Seconds()
}

func BenchmarkBackfill(b *testing.B) {
	f := newFleet(b)
	f.growTo(manyNodes)
	f.Must(f.Install())
	f.Serve()
	f.use(harness.Header + "rules: []")
	f.serveAll()
	ratios := []float64{f.backfillRatio(0)}
	report("serve, resident MiB", f.memory("VmRSS"), 80)
	ratios = append(ratios, f.backfillRatio(1), f.backfillRatio(2))
	report("backfill against one plain patch a node, median of three", slices.Sorted(slices.Values(ratios))[1], 1.15)
	note("after two more policies, serve is at %.0f MiB, of which %.0f are the program file", f.memory("VmRSS"), f.memory("RssFile"))
	f.patchType = types.StrategicMergePatchType
	note("against patches of the type that backfill sends, in one run: %.2f", f.backfillRatio(3))

	before := f.writes()
	f.Run(0, "backfill")
	report("writes by a second backfill", f.writes()-before, 0)
	var listed, planned samples
	for range 3 {
		listed = append(listed, timed(func() { f.Run(0, "nodes") }))
		planned = append(planned, timed(func() { f.Run(0, "plan", "-f", f.Write("p.yaml", round(3)+"#")) }))
	}
	report("nodes against plan", listed.quantile(.5)/planned.quantile(.5), 1)

	var warnings string
	took := timed(func() { warnings = f.use(strings.Replace(round(3), "=true", "=edited", 1)) })
	require.Contains(b, warnings, "5 of 5000 nodes will change")
	note("kubectl apply previews one edited rule, and it is in force, in %.2f s", took.Seconds())
	f.Settle()
	report("writes after one rule, with 5 nodes, is edited", f.writes()-before, 5)
	report("serve, peak MiB", f.memory("VmHWM"), chartLimit)
}

func BenchmarkLargestCluster(b *testing.B) {
	f := newFleet(b)
	f.growTo(3 * manyNodes)
	f.Must(f.Install())
	f.Serve()
	f.use(harness.Header + "rules: []")
	f.serveAll()
	report("15,000 nodes: backfill against one plain patch a node", f.backfillRatio(0), 1.15)
	note("serve is resident at %.0f MiB", f.memory("VmRSS"))
	report("15,000 nodes: serve, peak MiB", f.memory("VmHWM"), chartLimit)
}

// BenchmarkOneChange relabels nodes one at a time, slowly enough that the leader takes each by itself.
func BenchmarkOneChange(b *testing.B) {
	f := newFleet(b)
	f.Must(f.Install())
	f.Serve()
	f.use(rules(manyRules))
	const changes = 400
	var cost []float64
	for _, size := range []int{manyNodes / 10, manyNodes} {
		f.growTo(size)
		f.serveAll()
		f.Settle()
		before, pace := f.Metric("process_cpu_seconds_total"), time.Tick(50*time.Millisecond)
		for i := range changes {
			<-pace
			f.Must(f.patch(fmt.Sprint("n", i), "labels", fmt.Sprint(size)))
		}
		cost = append(cost, (f.Metric("process_cpu_seconds_total")-before)/changes)
		note("%d nodes: %.2f ms of the leader's CPU for a change, with its admission", size, 1e3*cost[len(cost)-1])
	}
	report("the leader's CPU for one change, 5,000 nodes against 500", cost[1]/cost[0], 1.5)
}

func BenchmarkLargeStatus(b *testing.B) {
	f := newFleet(b)
	f.size = 160
	f.forEach(0, f.size, func(name string, i int) error {
		node := bigNode(name, i, ours)
		for j := range 4000 { // The bulk is images on half of the nodes, and volumes on the others.
			if text := fmt.Sprintf("%0250d", j); i%2 == 0 {
				node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{text}})
			} else {
				node.Status.VolumesInUse = append(node.Status.VolumesInUse, corev1.UniqueVolumeName(text))
			}
		}
		return f.register(node)
	})
	f.Must(f.Install())
	f.Serve()
	f.use(strings.Replace(rules(manyRules), "protected: true", `when: "size(node.status.conditions) > 0"`, 1))
	f.Settle()
	f.Has(f.Get("n1"), "example.com/p1=true:NoSchedule")
	report("160 nodes with 1 MB of status each: serve, peak MiB", f.memory("VmHWM"), chartLimit)
}

// BenchmarkManyWhens loads a policy with as many different whens as there may be, and then one that shares none with it.
func BenchmarkManyWhens(b *testing.B) {
	f := newFleet(b)
	f.Must(f.Install())
	b.Setenv("GOMEMLIMIT", "190MiB") // As the chart sets it.
	f.Serve()
	for edit := range 2 {
		var text strings.Builder
		text.WriteString(harness.Header + "rules:\n")
		for i := range 10_000 {
			fmt.Fprintf(&text, "- {name: r%d, nodeNames: n%[1]d, taints: 't:NoSchedule', when: \"node.metadata.labels.a == '%d-%[1]d'\"}\n", i, edit)
		}
		f.use(text.String())
		note("serve is resident at %.0f MiB, of which %.0f are the program file", f.memory("VmRSS"), f.memory("RssFile"))
	}
	report("10,000 different whens: serve, peak MiB", f.memory("VmHWM"), chartLimit)
}

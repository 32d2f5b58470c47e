package bench

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const startingTaint = "example.com/starting:NoSchedule"

// BenchmarkUntil times the way from a pod's Ready to a watcher's seeing the taint gone, beside one plain Node patch.
func BenchmarkUntil(b *testing.B) {
	h := harness.Own(b, build(b))
	h.Must(h.Helm())
	client, err := kube.Connect(h.Config, names.Namespace)
	h.Must(err)
	var sets []*appsv1.DaemonSet
	for _, name := range []string{"a", "b", "c"} {
		sets = append(sets, h.DaemonSet(name, corev1.Toleration{Operator: corev1.TolerationOpExists}))
	}
	serve := func(text string, nodes int) (resident float64) {
		h.StopServing()
		_, err := h.WritePolicy(map[string]string{"policy.yaml": harness.Header + text})
		h.Must(err)
		h.Serve()
		harness.Eventually(h, float64(nodes), func() float64 { return h.Metric(`taintkeeper_nodes\{state="all`) })
		return mebibytes(h.Replica.Cmd.Process.Pid, "VmRSS")
	}
	awaiting := "rules: [{name: agents, nodeSelector: env=prod, protected: true, taints: '" + startingTaint + "', until: {daemonSets: [default/a, default/b, default/c]}}]"

	made := 0
	for _, size := range []int{manyNodes / 10, manyNodes} {
		serve("rules: []", made) // Under a closing rule, the gate would hold the new nodes.
		var group errgroup.Group
		group.SetLimit(8)
		for ; made < size; made++ {
			name := fmt.Sprint("n", made)
			group.Go(func() error {
				_, err := client.CoreV1().Nodes().Create(b.Context(), bigNode(name, 0, ours), metav1.CreateOptions{})
				err = errors.Join(err, h.Open(b.Context(), name, metav1.PatchOptions{}))
				for _, set := range sets {
					_, podErr := client.CoreV1().Pods("default").Create(b.Context(), harness.PodOf(set, name), metav1.CreateOptions{})
					err = errors.Join(err, podErr)
				}
				return err
			})
		}
		h.Must(group.Wait())
		without, with := serve("rules: []", size), serve(awaiting, size)
		if size == manyNodes {
			report("three awaited DaemonSets on 5,000 nodes, MiB more", with-without, 20)
		}

		var plain, removal samples
		for i := range 60 {
			p, r := timeRemoval(h, client, sets, fmt.Sprint("new-", size, "-", i))
			plain, removal = append(plain, p), append(removal, r)
		}
		note("%d nodes, medians: a plain patch %.1f ms, from Ready to removal %.1f ms", size, 1e3*plain.quantile(.5), 1e3*removal.quantile(.5))
		report(fmt.Sprint("Ready to removal against one plain patch, ", size, " nodes"), removal.quantile(.5)/plain.quantile(.5), 5)
	}
}

func timeRemoval(h harness.H, client kube.Cluster, sets []*appsv1.DaemonSet, name string) (plain, removal time.Duration) {
	ctx, nodes := h.T.Context(), client.CoreV1().Nodes()
	h.Has(h.OK(nodes.Create(ctx, bigNode(name, 0, ours), metav1.CreateOptions{})), startingTaint)
	last := h.AddPod(harness.PodOf(sets[0], name))
	for _, set := range sets[1:] {
		h.Ready(h.AddPod(harness.PodOf(set, name)), time.Now())
	}
	var node *corev1.Node
	plain = timed(func() {
		node = h.OK(nodes.Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"annotations":{"note":"x"}}}`), metav1.PatchOptions{}))
	})
	changes, err := nodes.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: node.ResourceVersion})
	h.Must(err)
	defer changes.Stop()
	h.Ready(last, time.Now())
	removal = timed(func() { node, _ = (<-changes.ResultChan()).Object.(*corev1.Node) })
	h.Has(node)
	h.Must(nodes.Delete(ctx, name, metav1.DeleteOptions{}))
	return plain, removal
}

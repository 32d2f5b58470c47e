package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const rollRule = "- {name: firmware, nodeSelector: 'env=prod,firmware!=new', taints: 'example.com/firmware:NoExecute', maxUnavailable: 3, minReady: 0s}\n"

// BenchmarkRoll times the way from one node's finishing to a watcher's seeing the next closed, beside one plain Node patch.
func BenchmarkRoll(b *testing.B) {
	f := newFleet(b)
	f.growTo(manyNodes)
	f.Must(f.Install())
	f.serveAll()
	list, err := f.nodes.List(b.Context(), metav1.ListOptions{Limit: 1})
	f.Must(err)
	changes, err := f.nodes.Watch(b.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	f.Must(err)
	defer changes.Stop()
	// await returns the next node to get a taint with this effect. A node is written again while it has the taint, and counts once.
	seen := map[string]corev1.TaintEffect{}
	await := func(effect corev1.TaintEffect) string {
		for event := range changes.ResultChan() {
			node, _ := event.Object.(*corev1.Node)
			if seen[node.Name] != effect && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == effect }) {
				seen[node.Name] = effect
				return node.Name
			}
		}
		b.Fatal("the watch has ended")
		return ""
	}
	f.use(harness.Header + "evictionInterval: 1ms\nrules:\n" + rollRule)
	drained := []string{await(corev1.TaintEffectNoExecute), await(corev1.TaintEffectNoExecute), await(corev1.TaintEffectNoExecute)}

	var plain, handover samples
	for i := range 100 {
		plain = append(plain, timed(func() { f.OK(f.patch(nodeName(manyNodes-1), "annotations", "note", fmt.Sprint(i))) }))
		f.OK(f.patch(drained[i], "labels", "firmware", "new"))
		handover = append(handover, timed(func() { await(corev1.TaintEffectNoSchedule) }))
		drained = append(drained, await(corev1.TaintEffectNoExecute))
		time.Sleep(50 * time.Millisecond) // The turn's last write is to its Lease.
	}
	note("medians: a plain patch %.1f ms, from one node's finishing to the next being closed %.1f ms", 1e3*plain.quantile(.5), 1e3*handover.quantile(.5))
	report("a roll's handover against one plain patch, 5,000 queued", handover.quantile(.5)/plain.quantile(.5), 5)
}

// BenchmarkWritesBesideARoll has a roll of other nodes, and an absent that selects every node.
func BenchmarkWritesBesideARoll(b *testing.B) {
	raceTheFloor(newArena(b, rules(manyRules)+
		"- {name: firmware, nodeSelector: rack=r12, taints: 'example.com/firmware:NoExecute', maxUnavailable: 3}\n- {name: clean, allNodes: true, absent: 'vendor.example.com/*'}\n"))
}

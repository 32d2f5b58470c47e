package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const startingTaint, badTaint, labelledTaint = "example.com/starting:NoSchedule", "example.com/bad:NoSchedule", "example.com/labelled:NoSchedule"

const lifeRules = harness.Header + `rules:
- {name: agents, nodeSelector: env=prod, protected: true, taints: '` + startingTaint + `', until: {daemonSets: [default/a, default/b, default/c]}}
- {name: bad, nodeSelector: env=prod, taints: '` + badTaint + `', when: "node.status.conditions.exists(c, c.type == 'Bad' && c.status == 'True')"}
- {name: labelled, nodeSelector: labelled=yes, taints: '` + labelledTaint + `'}
`

// BenchmarkUntil times the way from a pod's Ready, and from a condition, to a watcher's seeing the taint gone.
// Beside it are one plain Node patch, and a relabel that itself takes a taint off, until the watcher sees that.
func BenchmarkUntil(b *testing.B) {
	f := newFleet(b)
	f.growTo(manyNodes)
	var sets []*appsv1.DaemonSet
	for _, name := range []string{"a", "b", "c"} {
		sets = append(sets, f.DaemonSet(name, corev1.Toleration{Operator: corev1.TolerationOpExists}))
		f.addPods(0, harness.PodOf(sets[len(sets)-1], "model"))
	}
	f.Must(f.Install())
	weigh := func(text string) float64 {
		f.Serve()
		f.use(text)
		f.serveAll()
		return f.memory("VmRSS")
	}
	without := weigh(harness.Header + "rules: []")
	report("three awaited DaemonSets on 5,000 nodes, MiB more", weigh(lifeRules)-without, 20)

	took := f.sampleRemovals(sets, nil)
	plain, relabel := took["plain"].quantile(.5), took["relabel"].quantile(.5)
	note("medians: a plain patch %.1f ms, a relabel that takes a taint off %.1f ms (%.2f)", 1e3*plain, 1e3*relabel, relabel/plain)
	for _, cause := range []string{"Ready", "a condition"} {
		removal := took[cause].quantile(.5)
		note("from %s to removal %.1f ms", cause, 1e3*removal)
		report("from "+cause+" to removal, against one plain patch", removal/plain, 1.15)
	}

	f.Serve("--backfill=false")
	took = f.sampleRemovals(sets, f.newBareTouch())
	for _, cause := range []string{"Ready", "a condition"} {
		note("the floor: the bare touch that follows %s, against one plain patch: %.2f", cause, took[cause].quantile(.5)/took["plain"].quantile(.5))
	}
}

// sampleRemovals waits for backfill to take the taints off, unless it is given a touch to send itself.
func (f *fleet) sampleRemovals(sets []*appsv1.DaemonSet, touch bareTouch) map[string]samples {
	took := map[string]samples{}
	for i := range 100 {
		for way, duration := range f.timeRemovals(sets, fmt.Sprintf("new-%t-%d", touch == nil, i), touch) {
			took[way] = append(took[way], duration)
		}
	}
	return took
}

func (f *fleet) timeRemovals(sets []*appsv1.DaemonSet, name string, touch bareTouch) map[string]time.Duration {
	ctx, node := f.T.Context(), bigNode(name, 0, ours)
	node.Labels["labelled"] = "yes"
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: "Bad", Status: corev1.ConditionTrue})
	node = f.OK(f.nodes.Create(ctx, node, metav1.CreateOptions{}))
	require.Subset(f.T, harness.TaintsOf(node), []string{startingTaint, badTaint, labelledTaint})
	f.Must(f.Open(ctx, name, metav1.PatchOptions{}))
	last := f.AddPod(harness.PodOf(sets[0], name))
	for _, set := range sets[1:] {
		f.Ready(f.AddPod(harness.PodOf(set, name)), time.Now())
	}
	changes, err := f.nodes.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: node.ResourceVersion})
	f.Must(err)
	defer changes.Stop()
	awaitRemoval := func(taint string) {
		for event := range changes.ResultChan() {
			if node, _ := event.Object.(*corev1.Node); !slices.Contains(harness.TaintsOf(node), taint) {
				return
			}
		}
		f.T.Fatal("the watch has ended")
	}
	timeReaction := func(taint string) time.Duration {
		if touch == nil {
			return timed(func() { awaitRemoval(taint) })
		}
		harness.Eventually(f.H, false, func() bool { return slices.Contains(harness.TaintsOf(f.OK(touch(name, metav1.DryRunAll))), taint) })
		return timed(func() {
			f.OK(touch(name))
			awaitRemoval(taint)
		})
	}

	took := map[string]time.Duration{}
	took["plain"] = timed(func() { f.OK(f.patch(name, "annotations", "note", "x")) })
	took["relabel"] = timed(func() {
		f.OK(f.patch(name, "labels", "labelled", "no"))
		awaitRemoval(labelledTaint)
	})
	f.OK(f.nodes.PatchStatus(ctx, name, []byte(`{"status":{"conditions":[{"type":"Bad","status":"False"}]}}`)))
	took["a condition"] = timeReaction(badTaint)
	f.Ready(last, time.Now())
	took["Ready"] = timeReaction(startingTaint)
	f.Must(f.nodes.Delete(ctx, name, metav1.DeleteOptions{}))
	return took
}

package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/cluster/nodecache"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func BenchmarkLargeStatus(b *testing.B) {
	f := newFleet(b)
	f.size = 160
	f.forEach(0, f.size, func(i int) error {
		node := bigNode(nodeName(i), i, ours)
		for j := range 4000 { // The bulk is images on half of the nodes, and volumes on the others.
			if text := fmt.Sprintf("%0250d", j); i%2 == 0 {
				node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{text}})
			} else {
				node.Status.VolumesInUse = append(node.Status.VolumesInUse, corev1.UniqueVolumeName(text))
			}
		}
		_, err := f.nodes.Create(b.Context(), node, metav1.CreateOptions{})
		return errors.Join(err, f.Open(b.Context(), node.Name, metav1.PatchOptions{}))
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

// BenchmarkInformer weighs the first list of a node cache against that of an informer which keeps only each node's name.
func BenchmarkInformer(b *testing.B) {
	f := newFleet(b)
	f.growTo(manyNodes)
	cluster, err := kube.Connect(f.Config, "")
	f.Must(err)
	peak := func(list func(context.Context)) float64 {
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		heap := func() float64 {
			sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
			metrics.Read(sample)
			return float64(sample[0].Value.Uint64()) / (1 << 20)
		}
		runtime.GC()
		before, most := heap(), 0.0
		go func() { list(ctx); cancel() }()
		wait.UntilWithContext(ctx, func(context.Context) { most = max(most, heap()-before) }, time.Millisecond)
		return most
	}
	ours := peak(func(ctx context.Context) {
		cache := nodecache.New(cluster.CoreV1().Nodes(), func(string) {}, nil)
		go cache.Run(ctx)
		cache.Await(ctx, func() bool { return cache.Err() == nil })
	})
	theirs := peak(func(ctx context.Context) {
		informer := coreinformers.NewNodeInformer(cluster, 0, nil)
		f.Must(informer.SetTransform(func(object any) (any, error) {
			o, err := meta.Accessor(object)
			return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: o.GetName()}}, err
		}))
		go informer.RunWithContext(ctx)
		toolscache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	})
	note("the heap grows by %.0f MiB while the node cache lists, and by %.0f MiB while an informer does", ours, theirs)
}

package bench

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

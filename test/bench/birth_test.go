package bench

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// BenchmarkBirthPolicy creates nodes on one API server, whose birth policy is bound to every second one.
func BenchmarkBirthPolicy(b *testing.B) {
	if !cluster.HasBirthPolicy() {
		b.Skip("it needs Kubernetes 1.36")
	}
	h := harness.Own(b, build(b))
	h.Must(h.Install())
	h.Kubectl("patch", "mutatingadmissionpolicybinding", names.Birth, "--type=merge", "-p", forVariants("on"))
	var byName strings.Builder
	for i := range manyRules {
		fmt.Fprintf(&byName, "- {name: r%d, nodeNames: 'p%[1]d-*', taints: 'example.com/p%[1]d=true:NoSchedule', protected: true}\n", i)
	}
	for _, c := range [][2]string{{"labels", rules(manyRules)}, {"names", "rules:\n" + byName.String()}} {
		h.Serve()
		h.Policy(c[1])
		h.GoDown()
		harness.Eventually(h, 1, func() int { return len(h.DryRun(harness.Node("probe", "variant=on"))) })
		require.Equal(b, []string{poolTaint}, h.DryRun(bigNode("p7-0", pool, "on")))
		require.Empty(b, h.DryRun(bigNode("p7-0", pool, "off")))
		h.Serve()

		const warmUp = 100
		variants, took, random := []string{"off", "on"}, map[string]samples{}, rand.New(rand.NewPCG(1, 1))
		for range warmUp + 600 {
			for _, i := range random.Perm(len(variants)) {
				n := random.IntN(manyRules)
				node := bigNode(fmt.Sprintf("p%d-0", n), n, variants[i])
				took[variants[i]] = append(took[variants[i]], timed(func() { node = h.OK(h.Client.CoreV1().Nodes().Create(b.Context(), node, metav1.CreateOptions{})) }))
				h.Has(node, fmt.Sprintf("example.com/p%d=true:NoSchedule", n))
				h.Must(h.Client.CoreV1().Nodes().Delete(b.Context(), node.Name, metav1.DeleteOptions{}))
			}
		}
		off, on := took["off"][warmUp:].quantile(.5), took["on"][warmUp:].quantile(.5)
		note("a Node, medians: birth policy off %.2f ms, on %.2f ms", 1e3*off, 1e3*on)
		report("creating a Node, 1,000 rules by "+c[0]+", against off", on/off, 1.4)
	}
}

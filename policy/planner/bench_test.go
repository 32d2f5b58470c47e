package planner_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// BenchmarkWrite is for profiling, and for comparing two commits. It has 1,000 protected rules, of which one selects the node.
func BenchmarkWrite(b *testing.B) {
	var text strings.Builder
	text.WriteString("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\nrules:\n")
	for i := range 1000 {
		fmt.Fprintf(&text, "- {name: r%d, nodeSelector: 'env=prod,pool=p%[1]d', taints: ['example.com/p%[1]d=true:NoSchedule'], protected: true}\n", i)
	}
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(text.String())})
	require.NoError(b, err)
	world := planner.World{Now: time.Now()}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"env": "prod", "pool": "p7"}}}
	for i := range 23 {
		node.Labels[fmt.Sprint("example.com/label-", i)] = "value"
	}
	stored := planner.Mutate(p, world, planner.Write{New: node}).Node
	require.Len(b, stored.Spec.Taints, 1)
	relabelled := stored.DeepCopy()
	relabelled.Labels["example.com/label-0"] = "another"

	for name, w := range map[string]planner.Write{"create": {New: node}, "label": {Old: stored, New: relabelled}} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				planner.Mutate(p, world, w)
			}
		})
	}
}

package policy

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// A node that needs no write has its records under the keys that this release would give them.
func TestNodesStoredInTheMiddleOfAWaitGoOnFromWhereTheyWere(t *testing.T) {
	text, err := os.ReadFile("testdata/waits-v2.yaml")
	require.NoError(t, err)
	var golden struct {
		Policy string
		Nodes  map[string]*corev1.Node
	}
	require.NoError(t, yaml.UnmarshalStrict(text, &golden))

	// Each wait lasts ten minutes, and then the node has these taints.
	after := map[string][]string{
		"for":                              {"sick:NoSchedule"},
		"for, by a source":                 {"host:NoSchedule"},
		"for, by two rules that are alike": {"twin:NoSchedule"},
		"clearAfter":                       {},
		"clearAfter, by a source":          {},
		"until":                            {},
		"until, after a reboot":            {},
		"drain":                            {"evict:NoSchedule"},
		"timed taint":                      {},
		"timed release":                    {gpu},
	}
	require.Len(t, golden.Nodes, len(after))
	for name, node := range golden.Nodes {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, golden.Policy)
			s.node, s.version = node, 100
			s.source.items = []map[string]any{{"id": "metal://n"}}
			if name == "until, after a reboot" {
				s.pod("a") // It has been Ready since before the reboot.
			}
			end := s.now.Add(10 * time.Minute)
			s.after(10*time.Minute - time.Second).quiet()
			require.Equal(t, end, s.p.Plan(s.world(), s.node).Recheck)
			s.after(time.Second).touch(Touch{}).has(after[name]...)
			if name == "drain" {
				require.True(t, s.p.Plan(s.world(), s.node).Waits[0].Overdue)
			}
		})
	}
}

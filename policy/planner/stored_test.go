package planner_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

type storedNodes struct {
	Policy string
	Nodes  map[string]*corev1.Node
}

func readStored(t *testing.T, path string) (golden storedNodes) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, yaml.UnmarshalStrict(text, &golden))
	return golden
}

// A node that needs no write has its records under the keys that this release would give them.
func TestNodesStoredInTheMiddleOfAWaitGoOnFromWhereTheyWere(t *testing.T) {
	for _, file := range []string{"waits-v2.yaml", "waits-bf1c19f.yaml"} {
		t.Run(file, func(t *testing.T) { goOnWaiting(t, readStored(t, "testdata/"+file)) })
	}
}

func goOnWaiting(t *testing.T, golden storedNodes) {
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
			require.Equal(t, end, planner.PlanNode(s.p, s.world(), s.node).Recheck)
			s.after(time.Second).touch(planner.Touch{}).has(after[name]...)
			if name == "drain" {
				require.True(t, s.wait().Overdue)
			}
		})
	}
}

func TestNodesStoredInTheMiddleOfARollGoOnFromWhereTheyWere(t *testing.T) {
	golden := readStored(t, "testdata/roll-v2.yaml")
	want := map[string]struct{ taint, state string }{
		"placed": {"fw:NoSchedule", ""}, "draining": {"fw:NoSchedule", "draining"},
		"emptying": {"fw:NoExecute", "draining"}, "drained": {"fw:NoExecute", "drained"}, "returning": {"", "waiting"},
	}
	require.Len(t, golden.Nodes, len(want))
	for name, node := range golden.Nodes {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, none).use(none).use(golden.Policy) // This is the revision that the ledgers name.
			s.node, s.version = node, 100
			began := s.now
			s.after(time.Minute).touch(planner.Touch{}).has(strings.Fields(want[name].taint)...)
			require.Equal(t, []int{1, 0}, []int{s.counts(planner.Placed), len(s.needs(planner.Place))})
			var state string
			for _, w := range s.statuses(waitStates...) {
				state = string(w.State)
				require.Equal(t, began, w.Since)
			}
			require.Equal(t, want[name].state, state)
			s.do(kubelet, ready("True")).do(dev, label("pool=done")).has().backfill().waits("minReady").after(90 * time.Second).backfill().noLedger()
		})
	}
}

func FuzzLedger(f *testing.F) {
	f.Add(`{"version":1,"node":"unseen","revision":1,"taints":{"gpu:NoSchedule":{"value":"true","origin":"overrode","previous":"x","matched":[null,{"pool":null}]}}}`, `["gpu:NoSchedule"]`)
	f.Add(`{"version":1,"node":"n","initializing":true,"labels":{"pool":{"value":"gpu","origin":"adopted","previous":"gpu"}}}`, `["node.kubernetes.io/not-ready:NoSchedule"]`)
	f.Add(`{"version":2,"node":"unseen","x":[1],"rules":{"a":{"phase":"p"},"b":7},"taints":{"gpu:NoSchedule":{"y":{},"timer":{"by":"u"}}}}`, ``)
	f.Add(`{"version":3}`, `{`)
	f.Fuzz(func(t *testing.T, ledger, listed string) {
		notReady := "node.kubernetes.io/not-ready:NoSchedule"
		s := newSim(t, protected).registerUnseen(inPool, put(gpu, notReady), annotate(names.Ledger, ledger), annotate(names.Protected, listed))
		s.do(kubelet, label("x=y")).backfill()
		require.Contains(t, s.taints(), notReady)
		require.False(t, planner.PlanNode(s.p, s.world(), s.node).Write)
		s.do(dev, drop(notReady))
	})
}

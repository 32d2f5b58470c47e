package planner_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const closing = "evict:NoSchedule"

func retireRule(fields string) string {
	return "allow: {groups: ops}\nrules: [{name: retire, nodeSelector: pool=gpu, taints: '" + evict + "', " + fields + "}]\n"
}

// startDrain is the turn of a node that has pods in the way.
func (s *sim) startDrain(keepClosed ...corev1.Taint) *sim {
	touch := planner.Touch{Permits: []planner.Permit{{Kind: planner.Drain, Rule: "retire", Taint: evict}}}
	for _, t := range keepClosed {
		touch.Permits = append(touch.Permits, planner.Permit{Kind: planner.KeepClosed, Rule: "retire", Taint: t.ToString()})
	}
	return s.touch(touch)
}

// due checks which limited taints backfill is offered.
func (s *sim) due(taints ...string) *sim {
	var got []string
	for _, c := range planner.PlanTouch(s.p, s.world(), s.node, planner.Touch{}).Needs {
		got = append(got, c.Text())
	}
	require.ElementsMatch(s.t, taints, got)
	return s
}

func TestDrain(t *testing.T) {
	retire := retireRule("drain: {timeout: 1m}")
	selected := func(t *testing.T, text string) *sim { return newSim(t, text).register().do(dev, inPool).has() }
	draining := func(t *testing.T, text string) *sim { return selected(t, text).startDrain().has(closing) }
	wait := (*sim).wait
	run(t, map[string]func(*testing.T){
		"NoSchedule comes first, and goes with the NoExecute": func(t *testing.T) {
			s := selected(t, retire).due(closing, evict).startDrain().waits("is draining").quiet().do(dev, drop(closing)).has(closing).backfill().has(evict).quiet()
			require.NotContains(t, s.node.Annotations["taintkeeper.io/ledger"], `"rules"`)
		},
		"by default a node is closed only once its drain starts": func(t *testing.T) {
			selected(t, retireRule("")).due(evict).startDrain().has(closing).quiet().backfill().has(evict)
		},
		"drain: false and out-of-service keep to no budget": func(t *testing.T) {
			for text, want := range map[string]bool{
				retireRule(""): true, retireRule("drain: false"): false, strings.Replace(retireRule(""), evict, "node.kubernetes.io/out-of-service:NoExecute", 1): false,
			} {
				s := selected(t, text)
				require.Equal(t, want, planner.PlanNode(s.p, s.world(), s.node).Needs[0].Drains, text)
			}
		},
		"a new node needs no drain, nor the right to evict": func(t *testing.T) {
			s := newSim(t, retire)
			s.workloads.err = errors.New("it has not been read yet")
			s.register(inPool).has(evict)
		},
		"it stops with its rule": func(t *testing.T) { draining(t, retire).do(kubelet, label("pool=web")).backfill().has().noLedger() },
		"somebody else's NoSchedule stays": func(t *testing.T) {
			newSim(t, retire).registerUnseen(inPool, put("evict=mine:NoSchedule")).touch(planner.Touch{}).backfill().has(evict, "evict=mine:NoSchedule")
		},
		"the NoSchedule stays if pods would come back, for as long as the NoExecute": func(t *testing.T) {
			selected(t, retire).startDrain(parsed(evict)).backfill().has(closing, evict).quiet().do(dev, label("pool")).backfill().has().noLedger()
		},
		"the timeout runs from the ledger": func(t *testing.T) {
			s := draining(t, retire).after(time.Minute)
			require.True(t, wait(s).Overdue)
			require.False(t, wait(s.use(retireRule("drain: {timeout: 1m, onTimeout: Evict}"))).Overdue, "it is not stuck, since its NoExecute comes now")
		},
		"and stands still in a pause": func(t *testing.T) {
			s := draining(t, retire).after(30*time.Second).use(retire+"paused: true").touch(planner.Touch{}).due().after(time.Hour).do(dev, label("x=y")).has(closing)
			require.False(t, wait(s.use(retire).touch(planner.Touch{}).after(29*time.Second)).Overdue)
			require.True(t, wait(s.after(time.Second)).Overdue)
		},
		"without the right to evict its NoExecute waits": func(t *testing.T) {
			s := draining(t, retire)
			s.workloads.err = errors.New("set rbac.drain")
			require.Contains(t, s.due().backfill().has(closing).statuses(planner.Frozen)[0].Message, "set rbac.drain")
		},
		"a protected rule's NoSchedule is protected, from a relabel too": func(t *testing.T) {
			draining(t, retireRule("protected: true")).denied(planner.Forbidden, dev, drop(closing)).denied(planner.Forbidden, dev, drop(closing), asking(closing, "1h")).
				do(dev, label("pool=web")).backfill().has(closing).due().do(dev, inPool).backfill().has(evict)
		},
		"a release of it stops the drain until that runs out": func(t *testing.T) {
			draining(t, retireRule("protected: true, releaseFor: 1h")).do(ops, drop(closing)).has().due().backfill().has().after(time.Hour).touch(planner.Touch{}).due(evict)
		},
		"a release outlasts a touch that was already on its way": func(t *testing.T) {
			give := planner.Touch{Permits: []planner.Permit{{Kind: planner.Give, Rule: "retire", Taint: evict}}}
			draining(t, retireRule("protected: true")).do(ops, drop(closing)).touch(give).has().due().backfill().has()
			draining(t, retire).do(dev, drop(closing), asking(closing, "1h")).touch(give).has().after(time.Hour).backfill().has(evict)
		},
		"a node that recovers keeps its pods": func(t *testing.T) {
			s := newSim(t, retireRule(whenSick+"clearAfter: 1h")).register(inPool).do(kubelet, sick).startDrain().has(closing)
			s.do(kubelet, well).due().backfill().has()
		},
		"a timed taint with its key starts no drain": func(t *testing.T) {
			newSim(t, retireRule(whenSick+"for: 1h, drain: {}")).register(inPool).do(dev, put(closing), asking(closing, "1m")).do(kubelet, sick).due()
		},
	})
}

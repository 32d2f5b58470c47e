package planner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func ready(status corev1.ConditionStatus) change {
	return func(n *corev1.Node) {
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status}}
	}
}

func TestAPlaceInARoll(t *testing.T) {
	const closed, evict = "fw:NoSchedule", "fw:NoExecute"
	rule := func(more string) string {
		return "rules: [{name: r, nodeSelector: pool=gpu, maxUnavailable: 1, " + more + "}]"
	}
	plan := func(s *sim) planner.Plan { return planner.PlanNode(s.p, s.world(), s.node) }
	standing := func(s *sim) [2]int { return [2]int{len(plan(s).Queued), len(plan(s).Places)} }
	queued, hasPlace, neither := [2]int{1, 0}, [2]int{0, 1}, [2]int{}
	place := planner.Touch{Place: []string{"r"}}
	placed := func(t *testing.T, more string) *sim {
		return newSim(t, none).register(inPool).use(rule(more)).touch(place)
	}
	run(t, map[string]func(*testing.T){
		"a queued node gets nothing, and keeps what it had from the rule": func(t *testing.T) {
			s := newSim(t, "rules: [{name: r, nodeSelector: pool=gpu, protected: true, taints: '"+gpu+"'}]").register(inPool).
				use(rule("protected: true, labels: {a: b}, taints: '"+gpu+", "+closed+"'")).backfill().do(dev, label("x=y")).has(gpu).labelled("pool=gpu", "x=y")
			require.Equal(t, queued, standing(s.denied(planner.Forbidden, dev, drop(gpu))))
			require.Equal(t, hasPlace, standing(s.touch(place).has(gpu, closed).labelled("pool=gpu", "x=y", "a=b")))
		},
		"a new node is born tainted, and counts": func(t *testing.T) {
			require.Equal(t, hasPlace, standing(newSim(t, rule("taints: "+closed)).register(inPool).has(closed)))
		},
		"it is drained only once its pods have gone": func(t *testing.T) {
			s := placed(t, "drain: false, taints: "+evict).backfill().has(evict)
			require.Equal(t, []any{"draining", 1}, []any{plan(s).Waits[0].State(), len(plan(s).Emptying)})
			s.touch(planner.Touch{Emptied: []corev1.Taint{parsed(evict)}})
			require.Equal(t, []any{"drained", 0}, []any{plan(s).Waits[0].State(), len(plan(s).Emptying)})
		},
		"it keeps the place until it is Ready, and is reported after the timeout": func(t *testing.T) {
			s := placed(t, "taints: "+closed).do(kubelet, ready("Unknown")).do(dev, label("pool=done")).has().after(29 * time.Minute)
			require.Equal(t, []any{hasPlace, false}, []any{standing(s), plan(s).Waits[0].Overdue})
			require.True(t, plan(s.after(time.Minute)).Waits[0].Overdue)
			require.Equal(t, hasPlace, standing(s.do(kubelet, ready("True"))), "it counts until the ledger says otherwise")
			require.Equal(t, neither, standing(s.backfill().noLedger()))
		},
		"one that dies before it is done is reported too": func(t *testing.T) {
			require.True(t, plan(placed(t, "taints: "+closed).do(kubelet, ready("False")).after(30 * time.Minute)).Waits[0].Overdue)
		},
		"a release frees the place, and its end waits for another": func(t *testing.T) {
			s := placed(t, "protected: true, allow: {groups: ops}, releaseFor: 1h, taints: "+closed).do(ops, drop(closed))
			require.Equal(t, neither, standing(s))
			require.Equal(t, queued, standing(s.after(time.Hour).backfill().has()))
			s.touch(place).has(closed)
		},
		"a rename or an edit takes no place away": func(t *testing.T) {
			s := placed(t, "taints: "+closed).do(kubelet, ready("False")).do(dev, label("pool=done"))
			require.Equal(t, hasPlace, standing(s.use(strings.Replace(rule("taints: "+closed), "name: r", "name: q", 1)).backfill()))
			require.Equal(t, hasPlace, standing(s.use(strings.Replace(rule("taints: other:NoSchedule"), "name: r", "name: q", 1)).backfill()))
		},
		"none is given in a pause": func(t *testing.T) {
			newSim(t, none).register(inPool).use("paused: true\n" + rule("taints: "+closed)).touch(place).has()
		},
		"Warn mode says what it would give": func(t *testing.T) {
			s := newSim(t, none).register(inPool).use(rule("mode: Warn, taints: " + closed))
			require.Equal(t, []any{neither, 1}, []any{standing(s), len(plan(s).Findings)})
		},
	})
}

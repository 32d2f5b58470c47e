package planner_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// These are of places where two features that wait meet.

const (
	slow     = "slow:NoSchedule"
	whenSick = `when: "node.status.phase == 'Sick'", `
)

func sick(n *corev1.Node) { n.Status.Phase = "Sick" }
func well(n *corev1.Node) { n.Status.Phase = "" }

func slowRule(fields string) string {
	return "allow: {groups: ops}\nrules: [{name: sick, nodeSelector: pool=gpu, taints: '" + slow + "', " + fields + "}]\n"
}

func TestClearAfterOnlyKeepsATaint(t *testing.T) {
	clearing := slowRule(whenSick + "clearAfter: 10m, protected: true, maxNodes: 1")
	run(t, map[string]func(*testing.T){
		"a node that recovers before it has got it is not due it, and does not count": func(t *testing.T) {
			s := newSim(t, clearing).register(inPool).do(kubelet, sick).touch(planner.Touch{}).due(slow).do(kubelet, well).due().backfill().has()
			require.Zero(t, s.counts(planner.Tainting))
		},
		"a relabel during it lifts nothing": func(t *testing.T) {
			newSim(t, clearing).register(inPool, sick).do(kubelet, well).backfill().after(5*time.Minute).do(dev, label("pool=web")).backfill().has(slow).
				denied(planner.Forbidden, dev, drop(slow)).after(5 * time.Minute).backfill().has().noLedger()
		},
		"nor does one before it": func(t *testing.T) {
			newSim(t, clearing).register(inPool, sick).do(kubelet, label("pool=web")).backfill().do(kubelet, well).backfill().has(slow).
				after(10 * time.Minute).backfill().has().noLedger()
		},
	})
}

func TestTwoRulesGiveOneTaint(t *testing.T) {
	two := func(first string) string {
		return "rules: [{name: first, allNodes: true, taints: 'slow=1:NoSchedule', " + first + "}, {name: last, allNodes: true, taints: 'slow=2:NoSchedule', maxNodes: 1}]"
	}
	newSim(t, two("")).registerUnseen().touch(planner.Touch{}).has("slow=1:NoSchedule").due("slow=2:NoSchedule")

	s := newSim(t, two("maxNodes: 1")).registerUnseen().due("slow=1:NoSchedule", "slow=2:NoSchedule")
	require.Equal(t, 2, s.counts(planner.Tainting))
	s.touch(granting(s.needs(planner.Give)[:1])).has("slow=1:NoSchedule")
}

func TestANodeThatIsReleasedForATimeKeepsItsPlace(t *testing.T) {
	s := newSim(t, slowRule("protected: true, releaseFor: 1h, maxNodes: 1")).register(inPool).do(ops, drop(slow))
	require.Equal(t, 1, s.counts(planner.Tainting))
	s.after(time.Hour).touch(planner.Touch{}).has(slow)
}

func TestAPauseStopsOnlyWhatSpreads(t *testing.T) {
	const paused = "paused: true"
	run(t, map[string]func(*testing.T){
		"no taint comes or goes by an edit or a when": func(t *testing.T) {
			newSim(t, slowRule(whenSick)+paused).register(inPool).do(kubelet, sick).backfill().has()
			newSim(t, slowRule(whenSick)+paused).register(inPool, sick).do(kubelet, well).backfill().has(slow).use("authoritative: {allNodes: true}\n" + paused).backfill().has(slow)
		},
		"a wait, a timed taint and a release end": func(t *testing.T) {
			newSim(t, untilRule("daemonSets: sys/driver", "")+paused).register(inPool).pod("a").backfill().has()
			newSim(t, plain+paused).register(inPool).do(dev, put(slow), asking(slow, "1m")).do(dev, drop(gpu), asking(gpu, "1m")).has(slow).
				after(time.Minute).backfill().has(gpu)
		},
		"a break in a for is stored": func(t *testing.T) {
			waits := slowRule(whenSick + "for: 5m")
			newSim(t, waits).register(inPool, sick).use(waits+paused).do(kubelet, well).backfill().noLedger().after(5*time.Minute).
				do(kubelet, sick).use(waits).backfill().has()
		},
	})
}

func TestATimedTaintEndsOnTime(t *testing.T) {
	for name, text := range map[string]string{
		"beside an until that is over": slowRule("until: {when: 'true'}"),
		"beside a frozen rule":         slowRule(`when: "node.metadata.labels.tier == 'pci'"`),
		"beside a rule that is held":   slowRule(whenSick + "maxNodes: 1"),
	} {
		t.Run(name, func(t *testing.T) {
			newSim(t, text).registerUnseen(inPool).do(dev, put(slow), asking(slow, "1m")).do(kubelet, sick).
				after(time.Minute - time.Second).touch(planner.Touch{}).has(slow).after(time.Second).touch(planner.Touch{}).has()
		})
	}
	t.Run("if a later guard allows one of its setter's groups", func(t *testing.T) {
		newSim(t, none).register().do(ops, put(slow), asking(slow, "1m")).use("guards: [{name: g, taints: slow, allow: {groups: ops}}]").
			after(time.Minute).backfill().has()
	})
}

func TestWhatADeletedRuleLeftMakesNoOtherSkipItsFor(t *testing.T) {
	newSim(t, "rules: [{name: gone, allNodes: true, taints: 'slow=old:NoSchedule'}]").register(inPool, sick).
		use(slowRule(whenSick + "for: 5m")).backfill().has().after(5 * time.Minute).backfill().has(slow)
}

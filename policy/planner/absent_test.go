package planner_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestAbsent(t *testing.T) {
	const spot, doom = "spot=yes:NoSchedule", "spot=yes:NoExecute"
	rule := func(more string) string {
		return "rules: [{name: r, nodeSelector: pool=gpu, absent: spot, " + more + "}]"
	}
	running := func(t *testing.T, taints ...string) *sim { return newSim(t, none).register(inPool, put(taints...)) }
	run(t, map[string]func(*testing.T){
		"a node is born without it, also if the webhook is called twice, and gets it when the rule ends": func(t *testing.T) {
			s := newSim(t, rule("")).create(blank([]change{inPool, put(spot, "other:NoSchedule")}), []change{label("x=y")})
			s.has("other:NoSchedule").quiet().use(none).backfill().has(spot, "other:NoSchedule").noLedger()
		},
		"a write that adds it is warned, and trying again changes nothing": func(t *testing.T) {
			s := newSim(t, rule("")).register(inPool).do(dev, put(spot)).has().warned(`spot=yes:NoSchedule was taken out: rule "r" keeps it off`)
			require.Equal(t, planner.KeptOff, s.last.Changes[0].Reason)
			require.False(t, s.do(dev, put("spot=later:NoSchedule")).has().last.NeedsSeal)
			s.denied(planner.Invalid, dev, put(spot), asking(spot, "1h"))
		},
		"one that is there is left to backfill, and to the end of a pause": func(t *testing.T) {
			s := running(t, spot).use("paused: true\n"+rule("")).do(dev, label("x=y")).touch(planner.Touch{}).has(spot)
			s.use(rule("")).backfill().has().use("paused: true\n" + none).touch(planner.Touch{}).has()
		},
		"with Adopt it does not come back": func(t *testing.T) {
			running(t, spot).use(rule("existing: Adopt")).backfill().has().use(none).backfill().has().noLedger()
		},
		"a NoExecute comes back in its turn, and not past a budget": func(t *testing.T) {
			s := running(t, doom).use(rule("")).backfill().has().use(none).touch(planner.Touch{}).has()
			require.True(t, planner.PlanNode(s.p, s.world(), s.node).Needs[0].Yields)
			s.backfill().has(doom).noLedger()
		},
		"a rule that found it there keeps it on through its clearAfter, and while it is frozen": func(t *testing.T) {
			keeper := `}, {name: k, allNodes: true, when: "node.metadata.labels.sick == 'yes'", clearAfter: 1m, existing: Keep, taints: 'spot=1:NoSchedule'`
			s := running(t, spot).do(dev, label("sick=yes")).use(rule(keeper)).backfill().has(spot)
			s.do(dev, label("sick")).backfill().has(spot)
			s.do(dev, label("sick=no")).backfill().has(spot)
			s.after(time.Minute).backfill().has()
		},
		"a rule that gives it, or a guard, keeps it on": func(t *testing.T) {
			for text, keeper := range map[string]string{
				rule("}, {name: g, allNodes: true, taints: '" + spot + "'"): `rule "g" gives it`,
				rule("") + "\nguards: [{name: g, taints: spot}]":            `guard "g" protects it`,
			} {
				s := running(t, spot).use(text).backfill().has(spot)
				require.Contains(t, planner.PlanNode(s.p, s.world(), s.node).Overlaps[0].Message, keeper)
			}
		},
		"it outlasts a rule that gives the same taint for a while": func(t *testing.T) {
			running(t, spot).use(rule("")).backfill().use("rules: [{name: g, allNodes: true, taints: 'spot=ours:NoSchedule'}]").backfill().
				has("spot=ours:NoSchedule").use(none).backfill().has(spot).noLedger()
		},
		"a wildcard passes over other systems' taints": func(t *testing.T) {
			running(t, spot, "kubevirt.io/drain:NoSchedule").use("rules: [{name: r, allNodes: true, absent: '*'}]").backfill().has("kubevirt.io/drain:NoSchedule")
		},
		"a when still sees it, so the rule does not feed on itself": func(t *testing.T) {
			running(t, spot).use(rule(`when: "node.spec.taints.exists(t, t.key == 'spot')"`)).backfill().has().quiet()
		},
		"Warn mode only says so, and leaves off what is off": func(t *testing.T) {
			s := running(t, spot).use(rule("mode: Warn")).backfill().has(spot)
			require.Equal(t, "remove taint "+spot, planner.PlanNode(s.p, s.world(), s.node).Findings[0].String())
			s.use(rule("")).backfill().use(rule("mode: Warn")).backfill().has().do(dev, put(spot)).has(spot).warned("Warn mode")
		},
	})
}

func TestANoExecuteThatComesBackInPlaceOfOursWaitsForItsTurn(t *testing.T) {
	const keepsOff = "{name: off, allNodes: true, absent: e}"
	s := newSim(t, "rules: ["+keepsOff+"]").register(put("e=theirs:NoExecute")).has()
	s.use("rules: [" + keepsOff + ", {name: on, allNodes: true, taints: 'e=ours:NoExecute'}]").backfill().has("e=ours:NoExecute")
	s.use(none).touch(planner.Touch{}).has().backfill().has("e=theirs:NoExecute")
}

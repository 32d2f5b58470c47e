package planner_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func asking(text, duration string) change {
	t := parsed(text)
	return annotate("taintkeeper.io/touch", planner.TimedRequest{Key: t.Key, Effect: t.Effect, For: duration, Reason: "INC-1"}.Annotation())
}

func TestATimedTaint(t *testing.T) {
	const dimm = "dimm=bad:NoSchedule"
	guard := "guards: [{name: g, taints: dimm, allow: {groups: ops}, description: 'Ask #hardware'}]"
	added := func(t *testing.T, text string, actor authenticationv1.UserInfo) *sim {
		return newSim(t, text).register().do(actor, put(dimm), asking(dimm, "2h")).has(dimm)
	}
	run(t, map[string]func(*testing.T){
		"backfill takes it off when the time is up, and authoritative not before": func(t *testing.T) {
			s := added(t, "authoritative: {allNodes: true}", dev)
			require.Equal(t, "until 2030-01-01T02:00:00Z: INC-1", s.last.Terms)
			require.Equal(t, s.now.Add(2*time.Hour), planner.PlanNode(s.p, s.world(), s.node).Recheck)
			s.after(2*time.Hour-time.Second).quiet().after(time.Second).do(dev, label("x=y")).has(dimm).backfill().has().noLedger()
			require.Equal(t, []planner.Ending{{Changes: []planner.Change{{Taint: parsed(dimm), Action: planner.Remove, By: policy.Clause{Kind: policy.KindTimer, Name: "timer"}}}, Message: "the time limit set on dimm:NoSchedule by dev has ended"}}, s.last.Ended)
		},
		"asking again sets a new end, for whoever may remove it": func(t *testing.T) {
			s := added(t, guard, ops).after(time.Hour).denied(planner.Forbidden, dev, asking(dimm, "1s")).do(ops, asking(dimm, "3h"))
			require.Equal(t, []any{"until 2030-01-01T04:00:00Z: INC-1", 1}, []any{s.last.Terms, len(s.last.Allowed)})
			s.after(3*time.Hour - time.Second).quiet().after(time.Second).backfill().has()
		},
		"with no end it stays, and keeps its reason": func(t *testing.T) {
			s := added(t, "authoritative: {allNodes: true}", dev).do(dev, asking(dimm, ""))
			require.Equal(t, "with no end: INC-1", s.last.Terms)
			s.after(1000*time.Hour).quiet().has(dimm).do(dev, drop(dimm)).noLedger()
		},
		"a removal ends it early, and a new value makes it lasting": func(t *testing.T) {
			require.Len(t, added(t, none, dev).do(dev, drop(dimm)).noLedger().last.Ended, 1)
			added(t, none, dev).do(dev, put("dimm=worse:NoSchedule")).noLedger()
		},
		"only somebody who may remove a taint may time it": func(t *testing.T) {
			s := newSim(t, guard).register()
			require.Contains(t, s.try(dev, put(dimm), asking(dimm, "1s")).Message, `guard "g" (Ask #hardware), which allows group ops`)
			s.denied(planner.Forbidden, dev, put(dimm), asking(dimm, "1s"))
			added(t, guard, ops).denied(planner.Forbidden, dev, drop(dimm)).after(2 * time.Hour).backfill().has().noLedger()
		},
		"protection that comes later beats the timer": func(t *testing.T) {
			added(t, none, dev).use(guard).after(2 * time.Hour).backfill().has(dimm).quiet()
		},
		"so does a rule, and the taint then goes with that": func(t *testing.T) {
			added(t, none, dev).use("rules: [{name: r, allNodes: true, taints: 'dimm:NoSchedule'}]").backfill().
				after(2 * time.Hour).backfill().has("dimm:NoSchedule").use(none).backfill().has()
		},
		"no timer can be put on a taint that is there": func(t *testing.T) {
			newSim(t, guard).register(put(dimm)).denied(planner.Invalid, ops, asking(dimm, "1s")).denied(planner.Invalid, ops, put("dimm=x:NoSchedule"), asking(dimm, "1s"))
		},
		"nor by a kubelet, with a relabel, or without a policy": func(t *testing.T) {
			s := newSim(t, none).register().denied(planner.Unhandled, kubelet, asking(dimm, "1s")).
				denied(planner.Invalid, dev, put(dimm), inPool, asking(dimm, "1s")).denied(planner.Invalid, dev, put(dimm), asking(dimm, "-1s"))
			s.p = policy.None()
			s.denied(planner.Invalid, dev, put(dimm), asking(dimm, "1s"))
		},
	})
}

func TestATimedRelease(t *testing.T) {
	run(t, map[string]func(*testing.T){
		"it needs an allowed actor, and runs out": func(t *testing.T) {
			s := newSim(t, protected).register(inPool).denied(planner.Forbidden, dev, drop(gpu), asking(gpu, "30m")).do(ops, drop(gpu), asking(gpu, "30m"))
			require.Empty(t, s.last.Warnings)
			s.after(29 * time.Minute).quiet().after(time.Minute).backfill().has(gpu)
			require.Contains(t, s.last.Ended[0].Message, "the release of gpu:NoSchedule by ops")
		},
		"asking again sets a new end, for an allowed actor": func(t *testing.T) {
			s := newSim(t, protected).register(inPool).do(ops, drop(gpu), asking(gpu, "30m")).after(20 * time.Minute)
			s.denied(planner.Forbidden, dev, asking(gpu, "1h")).do(ops, asking(gpu, "1h"))
			require.Len(t, s.last.Released, 1)
			s.after(59*time.Minute).quiet().after(time.Minute).backfill().has(gpu).do(ops, drop(gpu), asking(gpu, "")).after(1000 * time.Hour).quiet()
		},
		"a guarded taint is removed with a reason": func(t *testing.T) {
			s := newSim(t, "guards: [{name: g, taints: gpu, allow: {groups: ops}}]").register(put(gpu)).do(ops, drop(gpu), asking(gpu, "")).has()
			require.Equal(t, []any{"INC-1", 1}, []any{s.last.Terms, len(s.last.Released)})
			s.denied(planner.Invalid, ops, asking(gpu, "1h"))
		},
		"it lasts at most releaseFor": func(t *testing.T) {
			newSim(t, gpuRule("protected: true, allow: {groups: ops}, releaseFor: 1h")).register(inPool).
				do(ops, drop(gpu), asking(gpu, "7d")).warned("ends it at 2030-01-01T01:00:00Z").after(time.Hour).backfill().has(gpu)
		},
		"anyone may release an unprotected taint": func(t *testing.T) {
			newSim(t, plain).register(inPool).do(dev, drop(gpu), asking(gpu, "1h")).has().quiet().after(time.Hour).backfill().has(gpu)
		},
		"nobody a taint that no rule would put back": func(t *testing.T) {
			newSim(t, none).register(put(gpu)).denied(planner.Invalid, ops, drop(gpu), asking(gpu, "1h"))
		},
		"a plain removal is told that it is a release": func(t *testing.T) {
			newSim(t, protected).register(inPool).do(ops, drop(gpu)).warned(`this is a release, which lasts until it is put back: gpu:NoSchedule of rule "gpu"`)
		},
	})
}

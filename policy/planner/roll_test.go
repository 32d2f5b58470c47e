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

func cordon(on bool) change { return func(n *corev1.Node) { n.Spec.Unschedulable = on } }

func TestAPlaceInARoll(t *testing.T) {
	const closed, evict, second = "fw:NoSchedule", "fw:NoExecute", "second:NoSchedule"
	rule := func(more string) string {
		return "rules: [{name: r, nodeSelector: pool=gpu, maxUnavailable: 1, " + more + "}]"
	}
	wait := (*sim).wait
	is := func(want string, s *sim) *sim {
		var got []string
		if len(s.needs(planner.Place)) > 0 {
			got = append(got, "queued")
		}
		for _, as := range []planner.State{planner.Placed, planner.Unavailable, planner.Skipped} {
			if s.counts(as) > 0 {
				got = append(got, string(as))
			}
		}
		require.Equal(s.t, want, strings.Join(got, " "))
		return s
	}
	const hasPlace = "inProgress unavailable"
	permit := func(kind planner.PermitKind, pods string) planner.Touch {
		return planner.Touch{Permits: []planner.Permit{{Kind: kind, Rule: "r", Pods: pods}}}
	}
	place, up, down, done := permit(planner.Place, ""), ready("True"), ready("Unknown"), label("pool=done")
	queued := func(t *testing.T, more string) *sim { return newSim(t, rule(more)).register(inPool, up) }
	placed := func(t *testing.T, more string) *sim { return queued(t, more).touch(place) }
	const protectedRoll = "protected: true, allow: {groups: ops}, "
	run(t, map[string]func(*testing.T){
		"a queued node gets nothing, and keeps what it had from the rule": func(t *testing.T) {
			s := newSim(t, "rules: [{name: r, nodeSelector: pool=gpu, protected: true, taints: '"+gpu+"'}]").register(inPool, up).
				use(rule("protected: true, labels: {a: b}, taints: '"+gpu+", "+closed+"'")).backfill().do(dev, label("x=y")).has(gpu).labelled("pool=gpu", "x=y")
			is("queued", s.denied(planner.Forbidden, dev, drop(gpu)))
			is(hasPlace, s.touch(place).has(gpu, closed).labelled("pool=gpu", "x=y", "a=b"))
		},
		"two rolls that would each change a value both wait for a place": func(t *testing.T) {
			s := newSim(t, "rules: [{name: old, allNodes: true, taints: 'fw=old:NoSchedule'}]").register(inPool, up).use(`rules: [
				{name: r, allNodes: true, maxUnavailable: 1, taints: 'fw=r:NoSchedule'}, {name: later, allNodes: true, maxUnavailable: 1, taints: 'fw=later:NoSchedule'}]`)
			is("queued", s.backfill().backfill().has("fw=old:NoSchedule"))
			is(hasPlace, s.touch(planner.Touch{Permits: []planner.Permit{{Kind: planner.Place, Rule: "later"}}}).has("fw=later:NoSchedule"))
		},
		"so they do if the later one has its value from a source": func(t *testing.T) {
			s := newSim(t, "rules: [{name: old, allNodes: true, taints: 'fw=old:NoSchedule'}]").register(inPool, up).use(`rules: [
				{name: r, allNodes: true, maxUnavailable: 1, taints: 'fw=r:NoSchedule'},
				{name: later, maxUnavailable: 1, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node, taintsFrom: taints}}]`)
			s.source.items = []map[string]any{{"node": "n", "taints": "fw=later:NoSchedule"}}
			is("queued", s.backfill().backfill().has("fw=old:NoSchedule"))
			is(hasPlace, s.touch(planner.Touch{Permits: []planner.Permit{{Kind: planner.Place, Rule: "later"}}}).has("fw=later:NoSchedule"))
			is(hasPlace, s.backfill().has("fw=later:NoSchedule"))
		},
		"a new node queues, with only what it gets as it initializes": func(t *testing.T) {
			is("queued", queued(t, "taints: "+evict).has().noLedger())
			is("queued", queued(t, "taints: ['"+evict+"', {key: once, effect: NoSchedule, propagation: OnInitialization}]").has("once:NoSchedule"))
		},
		"one that is not available counts without a place": func(t *testing.T) {
			is("queued unavailable", queued(t, "taints: "+closed).do(kubelet, down))
			is("queued unavailable", queued(t, "taints: "+closed).do(dev, cordon(true)))
			is("queued unavailable", newSim(t, rule("taints: "+closed)).register(inPool))
			is("unavailable", queued(t, "when: 'true', for: 1h, taints: "+closed).do(kubelet, down))
			is("", queued(t, "taints: "+closed).do(dev, done).do(kubelet, down))
			agents := strings.Replace(rule("taints: "+closed), "[", "[{name: agents, allNodes: true, taints: 'agent:NoSchedule', until: {when: 'false'}}, ", 1)
			is("queued unavailable", newSim(t, agents).register(inPool, up))
		},
		"it is drained only once its pods have gone, and those that stay are named": func(t *testing.T) {
			s := placed(t, "drain: false, taints: "+evict).backfill().has(evict).touch(permit(planner.NamePods, "a/db"))
			require.Equal(t, []any{"draining", "a/db"}, []any{string(wait(s).State), s.needs(planner.CallDrained)[0].Pods})
			require.True(t, wait(s.after(30*time.Minute)).Overdue)
			s.touch(permit(planner.CallDrained, "")).waits("these pods stay: a/db")
			require.Equal(t, []any{"drained", 0}, []any{string(wait(s).State), len(s.needs(planner.CallDrained))})
		},
		"it keeps the place until it has been available for minReady": func(t *testing.T) {
			s := is(hasPlace, placed(t, "taints: "+closed).do(dev, done).has().after(90*time.Second-time.Millisecond).quiet())
			is(hasPlace, s.after(time.Millisecond)) // It counts until the ledger says otherwise.
			is("", s.backfill().noLedger())
			is("", placed(t, "minReady: 0s, taints: "+closed).do(dev, done).noLedger())
		},
		"any break starts minReady anew": func(t *testing.T) {
			for name, interrupt := range map[string]func(*sim){
				"a cordon":           func(s *sim) { s.do(dev, cordon(true)).do(dev, cordon(false)) },
				"one that is stored": func(s *sim) { s.do(kubelet, down).backfill().do(kubelet, up).backfill() },
				"one that only the leader saw": func(s *sim) {
					interrupted := planner.PlanNode(s.p, s.world(), s.do(kubelet, down).node).Interrupted
					s.do(kubelet, up).touch(planner.Touch{Interrupted: interrupted})
				},
				"one that nobody saw": func(s *sim) {
					s.do(kubelet, func(n *corev1.Node) { n.Status.Conditions[0].LastTransitionTime.Time = s.now })
				},
			} {
				s := placed(t, "taints: "+closed).do(dev, done).after(time.Minute)
				interrupt(s)
				require.Equal(t, s.now.Add(90*time.Second), wait(s).Until, name)
			}
		},
		"one that does not come back is reported after the timeout": func(t *testing.T) {
			s := placed(t, "taints: "+closed).do(dev, done).do(kubelet, down).backfill().after(29 * time.Minute)
			require.False(t, wait(is(hasPlace, s)).Overdue)
			require.True(t, wait(s.after(time.Minute).waits("is not Ready")).Overdue)
		},
		"one that dies before it is done is reported too": func(t *testing.T) {
			require.True(t, wait(placed(t, "taints: "+closed).do(kubelet, down).after(30*time.Minute)).Overdue)
		},
		"a release takes all its taints off, and its end waits for another place": func(t *testing.T) {
			s := is(hasPlace, placed(t, protectedRoll+"releaseFor: 1h, taints: '"+closed+", "+second+"'").do(ops, drop(closed)).has())
			is("skipped", s.after(90*time.Second).backfill())
			is("queued", s.after(time.Hour).backfill().has()).touch(place).has(closed, second)
		},
		"but not one that the actor may not remove": func(t *testing.T) {
			s := newSim(t, rule("taints: '"+closed+", "+second+"'")+"\nguards: [{name: g, taints: second}]").register(inPool, up).touch(place)
			is(hasPlace, s.do(dev, drop(closed), asking(closed, "")).has(second))
		},
		"or that somebody else set": func(t *testing.T) {
			s := newSim(t, rule("existing: Keep, taints: '"+closed+", "+second+"'")).register(inPool, up, put(second)).touch(place)
			s.do(dev, drop(closed), asking(closed, "")).has(second).backfill().has(second)
		},
		"a release passes over a node that is not available": func(t *testing.T) {
			s := is("skipped", placed(t, "taints: "+closed).do(kubelet, down).do(dev, drop(closed), asking(closed, "")).has().quiet())
			is("skipped", s.do(kubelet, up).backfill().do(kubelet, down).backfill())
		},
		"and no touch that was on its way takes that back": func(t *testing.T) {
			s := placed(t, "taints: "+evict).has(closed).do(kubelet, down).do(dev, drop(closed), asking(closed, ""))
			for _, kind := range []planner.PermitKind{planner.Give, planner.Drain, planner.KeepClosed, planner.Place, planner.CallDrained} {
				is("skipped", s.touch(planner.Touch{Permits: []planner.Permit{{Kind: kind, Rule: "r", Taint: evict}}}).has())
			}
		},
		"even once its taints have gone, for those whom the rule allows": func(t *testing.T) {
			s := placed(t, protectedRoll+"taints: "+closed).do(ops, done).has().denied(planner.Invalid, ops, asking(closed, "")).do(kubelet, down)
			is("skipped", s.denied(planner.Forbidden, dev, asking(closed, "")).do(ops, asking(closed, "")).quiet())
			is("", s.do(kubelet, up).backfill().noLedger())
		},
		"no edit that leaves a roll with its taint, or its name, takes a place away": func(t *testing.T) {
			s := placed(t, "taints: "+closed).do(kubelet, down).do(dev, done)
			moved := strings.NewReplacer("name: r", "name: q", "pool=gpu", "pool=tpu").Replace
			is(hasPlace, s.use(moved(rule("taints: "+closed))).backfill())
			is("", s.use(moved(rule("mode: Warn, taints: "+closed))).backfill())
			is(hasPlace, s.use(moved(rule("taints: other:NoSchedule"))).backfill())
			is("", s.use(rule("taints: "+closed)).backfill().noLedger())
		},
		"another roll with that taint does not count it": func(t *testing.T) {
			both := strings.Replace(rule("taints: "+closed), "[", "[{name: q, nodeSelector: pool=tpu, maxUnavailable: 1, taints: "+closed+"}, ", 1)
			require.Equal(t, 1, newSim(t, both).register(inPool, up).touch(place).backfill().counts(planner.Placed))
		},
		"none is given in a pause": func(t *testing.T) {
			newSim(t, none).register(inPool).use("paused: true\n" + rule("taints: "+closed)).touch(place).has()
		},
		"Warn mode says what it would give": func(t *testing.T) {
			s := is("", queued(t, "mode: Warn, taints: "+closed))
			require.Len(t, planner.PlanNode(s.p, s.world(), s.node).Findings, 1)
		},
	})
}

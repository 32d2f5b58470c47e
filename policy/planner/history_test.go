package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestNarrowingASelectorLiftsNoProtection(t *testing.T) {
	narrowed := strings.Replace(protected, "pool=gpu", "'pool=gpu,zone=a'", 1)
	inZone, away := label("zone=a"), label("pool=web")
	for name, history := range map[string]func(*sim){
		"relabel, then edit":                      func(s *sim) { s.do(dev, away).use(narrowed) },
		"a kubelet's relabel, then edit":          func(s *sim) { s.do(kubelet, away).use(narrowed) },
		"edit, then relabel":                      func(s *sim) { s.use(narrowed).do(dev, away) },
		"edit, then a kubelet's relabel":          func(s *sim) { s.use(narrowed).do(kubelet, away) },
		"both labels at once, then edit":          func(s *sim) { s.do(dev, away, label("zone")).use(narrowed) },
		"one label after the other, then edit":    func(s *sim) { s.do(dev, away).do(dev, label("zone=b")).backfill().use(narrowed) },
		"relabel, edit, and then the other label": func(s *sim) { s.do(dev, away).use(narrowed).do(dev, label("zone=b")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, protected).register(inPool, inZone)
			history(s)
			s.denied(planner.Forbidden, dev, drop(gpu)).backfill().has(gpu).
				denied(planner.Forbidden, dev, drop(gpu))
			// An edit that no longer calls for the taint on the node as it was does lift it.
			s.use(strings.Replace(narrowed, "zone=a", "zone=c", 1)).backfill().has().noLedger()
		})
	}
}

func TestALabelThatARelabelAddedDoesNotCountAsHavingBeenThere(t *testing.T) {
	newSim(t, protected).register(inPool).do(dev, label("pool=web"), label("spot=true")).
		use(strings.Replace(protected, "pool=gpu", "'pool=gpu,!spot'", 1)).backfill().has(gpu)
}

func TestARelabelIsDeniedWhereNoLedgerFits(t *testing.T) {
	pad, away := annotate("pad", strings.Repeat("x", 256<<10-100)), label("pool=web")
	s := newSim(t, protected).register(inPool, pad).has(gpu).noLedger()
	s.denied(planner.Forbidden, dev, away).
		denied(planner.Forbidden, kubelet, away).
		denied(planner.Forbidden, kubelet, away, wipeAnnotations)
	s.do(dev, label("x=y")).do(kubelet, label("x=z"))
	trial := *s
	trial.do(ops, away)
	s.do(dev, away, wipeAnnotations).has(gpu).denied(planner.Forbidden, dev, drop(gpu))

	// Where the ledger is there already, it keeps the taint, and nothing needs to be denied.
	newSim(t, protected).register(inPool).
		do(dev, annotate("pad", strings.Repeat("x", 256<<10-400))).
		do(dev, away, label("x=y")).denied(planner.Forbidden, dev, drop(gpu))
}

func TestARenameEndsNoReleaseWhoeverTakesTheOldName(t *testing.T) {
	rule := func(name, selection, taint string) string {
		return fmt.Sprintf("- {name: %s, %s, taints: '%s', protected: true, allow: {groups: ops}}\n", name, selection, taint)
	}
	for name, c := range map[string]struct{ own, other, otherTaint string }{
		"another taint": {"nodeSelector: pool=gpu", "nodeSelector: pool=gpu", "other:PreferNoSchedule"},
		"another pool":  {"nodeSelector: pool=gpu", "nodeSelector: pool=tpu", gpu},
		"other nodes":   {"nodeNames: 'n'", "nodeNames: m", gpu},
		"another when":  {"allNodes: true, when: 'true'", "allNodes: true, when: 'false'", gpu},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, "rules:\n"+rule("a", c.own, gpu)+rule("b", c.other, c.otherTaint)).
				register(inPool).
				do(ops, drop(gpu))
			s.use("rules:\n" + rule("b", c.own, gpu) + rule("a", c.other, c.otherTaint)).backfill()
			require.Empty(t, valueOf(s.node, gpu))
		})
	}
	t.Run("but it ends when another rule takes over from its own", func(t *testing.T) {
		sick := func(is bool) string {
			return fmt.Sprintf(`allNodes: true, when: "('sick' in node.metadata.labels) == %t"`, is)
		}
		newSim(t, "rules:\n"+rule("a", sick(false), gpu)+rule("b", sick(true), gpu)).
			register().do(ops, drop(gpu)).do(kubelet, label("sick=")).backfill().has(gpu)
	})
}

func TestACreateThatBringsALedger(t *testing.T) {
	both := strings.Replace(once, "}]}]", "}]}, ", 1) + strings.TrimPrefix(gpuRule("protected: true, labels: {rack: r1}"), "rules: [")
	old := put("gpu=old:NoSchedule")
	run(t, map[string]func(*testing.T){
		"a second call ends as the first did": func(t *testing.T) {
			first := newSim(t, both).create(blank([]change{inPool, old}))
			require.Equal(t, first.node, newSim(t, both).create(blank([]change{inPool, old}), nil).node)
		},
		"a later webhook's labels and taints count": func(t *testing.T) {
			newSim(t, both).create(blank(nil), []change{inPool}).has(gpu, "once:NoSchedule")
			newSim(t, both).create(blank([]change{inPool}), []change{drop(gpu), drop("once:NoSchedule")}).has(gpu, "once:NoSchedule")
			newSim(t, both).create(blank([]change{inPool, old}), []change{label("pool=web")}).has("gpu=old:NoSchedule").labelled("pool=web").noLedger()
		},
		"a restored node gives back what it was given": func(t *testing.T) {
			backup := newSim(t, plain).register(inPool, old).node
			newSim(t, plain).create(backup).has(gpu).
				use(none).backfill().has("gpu=old:NoSchedule").noLedger()
			newSim(t, none).create(backup).has("gpu=old:NoSchedule").noLedger()
		},
		"a restored node brings no release": func(t *testing.T) {
			newSim(t, protected).create(newSim(t, protected).register(inPool).do(ops, drop(gpu)).node).has(gpu)
		},
		"a kubelet cannot hide a label behind a ledger": func(t *testing.T) {
			newSim(t, plain).register(inPool, annotate(names.Ledger, `{"version":1,"labels":{"pool":{"value":"gpu","origin":"added"}}}`)).has(gpu)
		},
	})
}

func TestWhatOthersDoToAJoiningNode(t *testing.T) {
	const brought = "once:NoSchedule"
	run(t, map[string]func(*testing.T){
		"a taint that its agent removed is not given when the label arrives": func(t *testing.T) {
			newSim(t, once).register(put(cloud, brought)).
				do(dev, drop(brought)).backfill().
				do(dev, inPool, drop(cloud)).has().noLedger()
		},
		"the removal of any other taint is not recorded": func(t *testing.T) {
			newSim(t, once).register(put(cloud, gpu)).do(dev, drop(gpu)).noLedger()
		},
		"an addition stands under a guard, and is then protected": func(t *testing.T) {
			newSim(t, "guards: [{name: g, taints: gpu, restrict: [Add, Remove]}]").register(put(cloud)).
				do(dev, put(gpu), drop(cloud)).has(gpu).denied(planner.Forbidden, dev, drop(gpu))
		},
	})
}

func TestAWriteThatRepeatsATaintOfOursEndsWithTheRules(t *testing.T) {
	again := repeat("gpu:NoSchedule")
	first := func(n *corev1.Node) { n.Spec.Taints = slices.Insert(n.Spec.Taints, 0, parsed("gpu:NoSchedule")) }
	for _, text := range []string{plain, protected} {
		newSim(t, text).register(inPool).do(dev, again).has(gpu).do(dev, first, again).has(gpu)
		newSim(t, text).register(inPool, again, again).has(gpu)
		newSim(t, text).register().do(dev, inPool, again, again).has(gpu)
	}
	newSim(t, plain).register(again).
		do(dev, again).has("gpu:NoSchedule", "gpu:NoSchedule") // That is for the API server to refuse.
}

func TestATouchCanSpareATaint(t *testing.T) {
	spare := planner.Touch{Spare: []string{"sku:NoSchedule", "gpu:NoSchedule"}}
	s := newSim(t, none).register(inPool, put("sku:NoSchedule", "other:NoSchedule", "gpu=pool:NoSchedule"))
	s.use(gpuRule("labels: {a: b}")+"authoritative: {allNodes: true}").
		touch(spare).has("sku:NoSchedule", "gpu=pool:NoSchedule").labelled("pool=gpu", "a=b")
	s.use("authoritative: {allNodes: true}").
		touch(spare).has("sku:NoSchedule", "gpu=pool:NoSchedule").noLedger().backfill().has()
}

func TestRevisionsAreComparedOnlyWithEachOther(t *testing.T) {
	// Nodes can have an etcd of their own, whose revisions are far lower.
	newer := func() *sim {
		s := newSim(t, protected)
		s.p = s.p.AtRevision(9000)
		return s.register(inPool).use(none)
	}
	s := newer()
	s.backfill().has(gpu).denied(planner.Unrecorded, dev, drop(gpu))
	s.lost = []uint64{9000}
	s.backfill().has().noLedger()

	s = newer().use(protected)
	s.lost = []uint64{9000}
	s.backfill().lost = nil
	require.False(t, planner.PlanNode(s.p, s.world(), s.node).Write)
	s.do(ops, drop(gpu)).has()
}

func TestNamesAreNoMarkers(t *testing.T) {
	s := newSim(t, `rules:
- {name: authoritative, allNodes: true, taints: 'a:NoSchedule'}
- {name: gate, allNodes: true, mode: Warn, taints: 'g:NoSchedule'}
authoritative: {allNodes: true}`).registerUnseen(put(pending, "stale:NoSchedule"))
	plan, tally := planner.PlanNode(s.p, s.world(), s.node), schedule.NewTally(s.p)
	tally.Set("n", plan)
	var rows []string
	for _, r := range tally.Summary().Rules {
		rows = append(rows, fmt.Sprint(r.Kind, " ", r.Name, " ", r.Counts[planner.Matched], r.Counts[planner.Due]))
	}
	require.Equal(t, []string{"rule authoritative 1 1", "rule gate 1 0", "authoritative authoritative 1 1", "gate gate 0 1"}, rows)
	require.Equal(t, []planner.Change{{Taint: parsed("g:NoSchedule"), Action: planner.Add, By: policy.Clause{Kind: policy.KindRule, Name: "gate"}}}, plan.Findings)
	s.backfill().has("a:NoSchedule").
		use("authoritative: {nodeNames: other, mode: Warn}").backfill().has()
}

func TestManyObjectsThatNameOneNode(t *testing.T) {
	s := newSim(t, "rules: [{name: m, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node, taintsFrom: taints}}]")
	for i := range 300 {
		s.source.items = append(s.source.items, map[string]any{"node": "n", "taints": fmt.Sprintf("k=%d:NoSchedule", i)})
	}
	s.register().has("k=299:NoSchedule")
	for i, item := range s.source.items {
		item["taints"] = fmt.Sprintf("k%d:NoSchedule", i)
	}
	s.do(dev, label("x=y")).has("k=299:NoSchedule")
	require.Contains(t, s.last.Problems[0].Message, "more than the limit of 256")
}

func TestCostlyWhensAreFrozenAndWarnedOf(t *testing.T) {
	rules := func(selection string) (text string) {
		for i := range 100 {
			text += fmt.Sprintf("- {name: r%d, %s, taints: 'c:NoSchedule', when: 'node.status.images.exists(a, node.status.images.exists(b, a.sizeBytes + b.sizeBytes < -%[1]d))'}\n",
				i, strings.ReplaceAll(selection, "N", fmt.Sprint(i)))
		}
		return "rules:\n" + text + "- {name: gpu, nodeSelector: pool=gpu, taints: '" + gpu + "', protected: true, allow: {groups: ops}}"
	}
	s := newSim(t, rules("nodeSelector: pool")).register(inPool, func(n *corev1.Node) { n.Status.Images = make([]corev1.ContainerImage, 50) })
	require.Contains(t, s.last.Problems[0].Message, "budget")
	s.has(gpu).denied(planner.Forbidden, dev, drop(gpu)).do(ops, drop(gpu))
	require.Contains(t, s.p.Warnings()[0], "exceed one write's CEL budget")
	require.Empty(t, mustParse(t, rules("nodeSelector: pool=pN")).Warnings(), "no node is in two pools")
}

func TestARelabelGivesNoSayToARuleThatIsStillInItsFor(t *testing.T) {
	const when = `allNodes: true, when: "node.metadata.labels[?'pool'].hasValue()", `
	newSim(t, "rules: [{name: a, "+when+"taints: 'k:NoSchedule'}, {name: b, "+when+"taints: 'k=1:NoSchedule', protected: true, for: 1m}]").
		register(inPool).has("k:NoSchedule").do(dev, label("pool")).has()
}

func TestAWarnRuleKeepsNoTaintThatARelabelEndedInAPause(t *testing.T) {
	const text = "rules: [{name: a, nodeSelector: pool=gpu, taints: 'k:NoSchedule'}, {name: b, allNodes: true, mode: Warn, taints: 'k:NoSchedule'}]\n"
	newSim(t, text).register(inPool).use(text+"paused: true").do(kubelet, label("pool=web")).backfill().has("k:NoSchedule").quiet().use(text).backfill().has()
}

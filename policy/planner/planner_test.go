package planner_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	gpu     = "gpu=true:NoSchedule"
	evict   = "evict:NoExecute"
	cloud   = "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule"
	pending = "taintkeeper.io/pending:NoSchedule"
	none    = "rules: []"
	once    = "rules: [{name: once, nodeSelector: pool=gpu, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}]"
)

var inPool = label("pool=gpu")

func gpuRule(extra string) string {
	return "rules: [{name: gpu, nodeSelector: pool=gpu, taints: ['" + gpu + "'], " + extra + "}]\n"
}

var (
	plain     = gpuRule("")
	protected = gpuRule("protected: true, allow: {groups: [ops]}")
)

func run(t *testing.T, cases map[string]func(*testing.T)) {
	for name, test := range cases {
		t.Run(name, test)
	}
}

func TestOwnership(t *testing.T) {
	old := put("gpu=old:NoSchedule")
	run(t, map[string]func(*testing.T){
		"a new value rides only in a write that calls for it, since a platform may refuse it": func(t *testing.T) {
			const big = "rules: [{name: r, nodeSelector: pool=gpu, protected: true, taints: 'sku=big:NoSchedule', labels: {size: big}}]"
			pooled := func(changes ...change) *sim {
				return newSim(t, none).register(append(changes, put("sku=gpu:NoSchedule"), label("size=small"))...).use(big)
			}
			pooled(inPool).do(dev, cordon(true)).has("sku=gpu:NoSchedule").labelled("pool=gpu", "size=small").
				backfill().has("sku=big:NoSchedule").labelled("pool=gpu", "size=big").use(none).backfill().has("sku=gpu:NoSchedule")
			pooled().do(dev, inPool).has("sku=big:NoSchedule")
		},
		"Override gives the old value back": func(t *testing.T) {
			newSim(t, plain).register(inPool, old).has(gpu).
				use(none).backfill().has("gpu=old:NoSchedule").noLedger()
		},
		"Keep leaves a taint as it is": func(t *testing.T) {
			newSim(t, gpuRule("existing: Keep")).register(inPool, old).has("gpu=old:NoSchedule").
				use(none).backfill().has("gpu=old:NoSchedule")
		},
		"Adopt takes the taint with the rule": func(t *testing.T) {
			newSim(t, gpuRule("existing: Adopt")).register(inPool, old).has(gpu).
				use(none).backfill().has().noLedger()
		},
		"a removal forgets the old value": func(t *testing.T) {
			newSim(t, plain).register(inPool, old).
				do(dev, drop(gpu)).has(gpu).warned("put back").
				use(none).backfill().has()
		},
		"a change of value that was undone leaves nothing behind": func(t *testing.T) {
			newSim(t, plain).register(inPool).do(dev, old).has(gpu).use(none).backfill().has()
		},
		"a taint that another system has claimed stays": func(t *testing.T) {
			newSim(t, plain).register(inPool).
				do(dev, annotate("nfd.node.kubernetes.io/taints", gpu)).
				use(none).backfill().has(gpu).noLedger()
		},
		"an ordinary write leaves a retired rule's taint to backfill": func(t *testing.T) {
			newSim(t, plain).register(inPool).
				use(none).
				do(dev, label("x=y")).has(gpu).backfill().has()
		},
		"the later rule wins, and the earlier takes over": func(t *testing.T) {
			s := newSim(t, "rules: [{name: a, allNodes: true, taints: 'k=a:NoSchedule'}, {name: b, nodeSelector: pool, taints: 'k=b:NoSchedule'}]")
			s.register(inPool).has("k=b:NoSchedule")
			require.Contains(t, planner.PlanNode(s.p, s.world(), s.node).Overlaps[0].Message, "the later wins")
			s.do(dev, label("pool")).has("k=a:NoSchedule")
		},
		"selection does not see what taintkeeper set": func(t *testing.T) {
			newSim(t, `rules:
- {name: a, allNodes: true, labels: {pool: gpu}, taints: 'a:NoSchedule'}
- {name: b, nodeSelector: pool=gpu, taints: 'b:NoSchedule'}
- {name: c, allNodes: true, when: 'size(node.spec.taints) > 0', taints: 'c:NoSchedule'}`).
				register().labelled().backfill().labelled("pool=gpu").backfill().has("a:NoSchedule")
		},
		"a rule that sets its own selector's label still ends at a relabel": func(t *testing.T) {
			newSim(t, gpuRule("labels: {pool: gpu}")).register(inPool).backfill().
				do(dev, label("pool=web")).has().labelled("pool=web").noLedger()
		},
	})
}

func TestProtection(t *testing.T) {
	away := label("pool=web")
	guard := "guards: [{name: g, nodeSelector: pool=gpu, taints: ['*'], allow: {groups: [ops]}}]\n"
	run(t, map[string]func(*testing.T){
		"removal, a new value and a new effect are denied": func(t *testing.T) {
			newSim(t, protected).register(inPool).
				denied(planner.Forbidden, dev, drop(gpu)).
				denied(planner.Forbidden, dev, put("gpu=no:NoSchedule")).
				denied(planner.Forbidden, dev, drop(gpu), put("gpu=true:PreferNoSchedule")).
				denied(planner.Forbidden, dev, drop(gpu), away, wipeAnnotations)
		},
		"every protector must allow the actor": func(t *testing.T) {
			both := protected + "guards: [{name: g, taints: gpu}]\n"
			newSim(t, both).register(inPool).
				denied(planner.Forbidden, ops, drop(gpu)).
				use(both+"allow: {users: [ops]}").
				do(ops, drop(gpu)).has()
		},
		"the policy protects before the ledger does": func(t *testing.T) {
			newSim(t, protected).registerUnseen(inPool, put(gpu)).
				denied(planner.Forbidden, dev, drop(gpu)).
				do(dev, away).
				denied(planner.Forbidden, dev, drop(gpu))
		},
		"the policy stops protecting before the ledger does": func(t *testing.T) {
			newSim(t, protected).register(inPool).use(none).do(dev, drop(gpu)).has().noLedger()
		},
		"a release lasts through a rename until the taint is put back": func(t *testing.T) {
			newSim(t, protected).register(inPool).
				do(ops, drop(gpu)).
				use(strings.Replace(protected, "name: gpu", "name: new", 1)).
				backfill().has().
				do(dev, put(gpu)).
				denied(planner.Forbidden, dev, drop(gpu)).
				use(none).backfill().has()
		},
		"a released value stays, and stays protected": func(t *testing.T) {
			newSim(t, protected).register(inPool).
				do(ops, put("gpu=low:NoSchedule")).backfill().has("gpu=low:NoSchedule").
				denied(planner.Forbidden, dev, drop(gpu))
		},
		"a release runs out": func(t *testing.T) {
			s := newSim(t, gpuRule("protected: true, allow: {groups: ops}, releaseFor: 4h")).register(inPool).
				do(ops, drop(gpu))
			require.Equal(t, s.now.Add(4*time.Hour), planner.PlanNode(s.p, s.world(), s.node).Recheck)
			s.now = s.now.Add(4*time.Hour - time.Second)
			s.backfill().has()
			s.now = s.now.Add(time.Second)
			s.backfill().has(gpu)
		},
		"a release ends when the rule stops applying": func(t *testing.T) {
			newSim(t, protected).register(inPool).
				do(ops, drop(gpu)).
				do(dev, away).noLedger().
				do(dev, inPool).has(gpu)
		},
		"a relabel leaves the taint until the rule's selection is edited": func(t *testing.T) {
			newSim(t, protected).register(inPool).
				do(dev, away).warned("stays").
				do(ops, label("x=y")).
				use(strings.Replace(protected, "name: gpu", "name: new", 1)).backfill().has(gpu).
				use(strings.Replace(protected, "pool=gpu", "'pool in (gpu,tpu)'", 1)).backfill().has(gpu).
				use(strings.Replace(protected, "pool=gpu", "pool=tpu", 1)).backfill().has().noLedger()
		},
		"a kubelet's relabel leaves the taint": func(t *testing.T) {
			newSim(t, protected).register(inPool).
				do(kubelet, away).backfill().has(gpu).
				do(ops, drop(gpu)).noLedger()
		},
		"an allowed relabel is a release": func(t *testing.T) {
			s := newSim(t, protected).register(inPool).do(ops, away).has().noLedger()
			require.Equal(t, []planner.Change{{Taint: parsed(gpu), Action: planner.Remove, By: policy.Clause{Kind: policy.KindRule, Name: "gpu"}}}, s.last.Released)
		},
		"a relabel does not shed a guard": func(t *testing.T) {
			newSim(t, guard).register(inPool, put(gpu)).
				do(kubelet, away).backfill().
				denied(planner.Forbidden, dev, drop(gpu)).
				do(ops, drop(gpu)).noLedger()
		},
		"a guarded rule taint stays at a relabel, and goes with its rule": func(t *testing.T) {
			newSim(t, plain+guard).register(inPool).
				do(dev, away).has(gpu).
				use(guard).backfill().has().noLedger()
		},
		"a wildcard passes over others' taints": func(t *testing.T) {
			cilium := "node.cilium.io/agent-not-ready:NoSchedule"
			newSim(t, guard).register(inPool, put(cilium)).noLedger().do(dev, drop(cilium))
		},
		"restricting Add does not stop a rule": func(t *testing.T) {
			newSim(t, plain+"guards: [{name: g, taints: gpu, restrict: Add}]").register().
				denied(planner.Forbidden, dev, put(gpu)).
				do(dev, inPool).has(gpu)
		},
		"a relabel into a later rule does not change the value, nor carry a release": func(t *testing.T) {
			both := strings.Replace(protected, "}]\n", "}, {name: web, nodeSelector: pool=web, taints: 'gpu=web:NoSchedule'}]", 1)
			newSim(t, both).register(inPool).do(dev, away).backfill().has(gpu)
			newSim(t, both).register(inPool).
				do(ops, drop(gpu)).
				do(dev, away).has("gpu=web:NoSchedule")
		},
		"a guarded taint is listed in the write that adds it": func(t *testing.T) {
			require.Equal(t, `["gpu:NoSchedule"]`, newSim(t, plain+guard).register(inPool).node.Annotations[names.Protected])
		},
		"authoritative does not get a relabel denied": func(t *testing.T) {
			newSim(t, plain+"authoritative: {allNodes: true}").register(inPool, put(gpu)).
				do(dev, away).has(gpu).backfill().has()
		},
		"a touch gains no allow": func(t *testing.T) {
			s := newSim(t, protected).register(inPool)
			s.denied(planner.Forbidden, dev, annotate(planner.TouchAnnotation(s.p, planner.Touch{})), drop(gpu)).
				do(dev, annotate(planner.TouchAnnotation(s.p, planner.Touch{})), away).has(gpu)
		},
		"a replica on a stale policy gives up nothing": func(t *testing.T) {
			s := newSim(t, none)
			stale := s.p
			s.use(protected).register(inPool).p = stale
			s.denied(planner.Unrecorded, dev, drop(gpu)).
				do(dev, annotate(planner.TouchAnnotation(stale, planner.Touch{})), away).backfill().has(gpu)
		},
		"with no policy a protected taint stays protected": func(t *testing.T) {
			s := newSim(t, protected).register(inPool)
			s.p = policy.None()
			s.denied(planner.Unrecorded, ops, drop(gpu)).do(dev, wipeAnnotations).backfill().has(gpu)
			require.Contains(t, s.node.Annotations, names.Protected)
		},
		"an allowed removal that no mutator recorded must be tried again": func(t *testing.T) {
			s := newSim(t, protected).register(inPool)
			for _, changes := range [][]change{{drop(gpu)}, {drop(gpu), wipeAnnotations}} {
				require.Equal(t, planner.Unrecorded, planner.Validate(s.p, s.world(), planner.Write{Old: s.node, New: changed(s.node, changes), Actor: ops}, false).Reason)
			}
			require.Equal(t, planner.Tampered, planner.Validate(s.p, s.world(), planner.Write{Old: s.node, New: changed(s.node, []change{wipeAnnotations}), Actor: ops}, false).Reason)
		},
	})
}

func TestInitialization(t *testing.T) {
	run(t, map[string]func(*testing.T){
		"labels that arrive in the last write count": func(t *testing.T) {
			newSim(t, once).register(put(cloud)).noLedger().
				do(dev, inPool, drop(cloud)).has("once:NoSchedule").
				use(none).backfill().has("once:NoSchedule").noLedger()
		},
		"it overrides a value that is there": func(t *testing.T) {
			newSim(t, once).register(inPool, put("once=old:NoSchedule")).backfill().has("once:NoSchedule").
				use(none).backfill().has("once=old:NoSchedule")
		},
		"a taint is given once": func(t *testing.T) {
			newSim(t, once).register(inPool, put(cloud)).
				do(dev, drop("once:NoSchedule")).
				do(dev, drop(cloud)).backfill().has().noLedger()
		},
		"one that has been taken off goes with the next rule that gives it": func(t *testing.T) {
			both := strings.Replace(once, "rules: [", "rules: [{name: always, nodeSelector: late=yes, taints: 'once:NoSchedule'}, ", 1)
			newSim(t, both).register(inPool, put(cloud)).do(dev, drop("once:NoSchedule")).
				do(dev, label("late=yes"), drop(cloud)).has("once:NoSchedule").
				do(dev, label("late=no")).has().noLedger()
		},
		"one write is enough to replace it while the node still initializes": func(t *testing.T) {
			both := strings.Replace(once, "rules: [", "rules: [{name: always, nodeSelector: late=yes, taints: 'once:NoSchedule'}, ", 1)
			newSim(t, both).register(inPool, put(cloud)).do(dev, drop("once:NoSchedule")).
				do(dev, label("late=yes")).has(cloud, "once:NoSchedule").quiet()
		},
		"what replaced it goes with its own rule, however long the node initializes": func(t *testing.T) {
			both := strings.Replace(once, "rules: [", "rules: [{name: always, nodeSelector: late=yes, taints: 'once:NoSchedule'}, ", 1)
			replaced := func() *sim {
				return newSim(t, both).register(inPool, put(cloud)).do(dev, drop("once:NoSchedule")).
					do(dev, label("late=yes")).has(cloud, "once:NoSchedule")
			}
			replaced().do(dev, label("late=no")).has(cloud).quiet().do(dev, drop(cloud)).has().noLedger()
			replaced().do(dev, label("late=no"), drop(cloud)).has().noLedger()
			replaced().do(dev, drop(cloud)).has("once:NoSchedule").quiet().do(dev, label("late=no")).has().noLedger()
		},
		"it is not given again after another rule has given it for a while": func(t *testing.T) {
			both := strings.Replace(once, "rules: [", "rules: [{name: always, nodeSelector: late=yes, taints: 'once:NoSchedule'}, ", 1)
			newSim(t, both).register(put(cloud, "once:NoSchedule")).do(dev, drop("once:NoSchedule")).
				do(dev, label("late=yes")).has(cloud, "once:NoSchedule").
				do(dev, label("late=no")).has(cloud).
				do(dev, inPool).has(cloud).do(dev, drop(cloud)).has().noLedger()
		},
		"a startup taint on a running node reopens nothing": func(t *testing.T) {
			newSim(t, once).register().
				do(dev, put(cloud)).
				do(dev, inPool).backfill().
				do(dev, drop(cloud)).has().noLedger()
			newSim(t, protected).register(inPool).
				do(dev, put(cloud)).
				denied(planner.Forbidden, dev, drop(gpu))
		},
		"a forbidden removal is put right": func(t *testing.T) {
			s := newSim(t, protected).register(inPool, put(cloud)).
				do(dev, drop(gpu), drop(cloud)).has(gpu)
			require.Equal(t, []planner.Change{{Taint: parsed(gpu), Action: planner.Restore, By: policy.Clause{Kind: policy.KindRule, Name: "gpu"}}}, s.last.Changes)
			s.denied(planner.Forbidden, dev, drop(gpu))
		},
		"a protected taint goes when its rule stops matching": func(t *testing.T) {
			newSim(t, protected).register(inPool, put(cloud)).
				do(dev, label("pool=web"), drop(cloud)).has().noLedger()
		},
		"backfill finishes a gated node": func(t *testing.T) {
			s := newSim(t, once).registerUnseen(inPool, put(pending)).backfill().has("once:NoSchedule")
			s.p = policy.None()
			s.registerUnseen(put(pending)).backfill().has().
				register(put(pending)).has().noLedger()
		},
	})
}

func TestNoExecute(t *testing.T) {
	rule := "rules: [{name: e, nodeSelector: pool=gpu, taints: '" + evict + "'}]"
	run(t, map[string]func(*testing.T){
		"a new node gets it at once, and a dropped one is put back": func(t *testing.T) {
			s := newSim(t, rule).register(inPool).has(evict).do(dev, drop(evict)).has(evict)
			require.Zero(t, s.counts(planner.Evicting))
		},
		"a running node gets it only from a touch that names it": func(t *testing.T) {
			s := newSim(t, rule).register().do(dev, inPool).has()
			s.do(dev, annotate(planner.TouchAnnotation(s.p, planner.Touch{}))).has().backfill().has(evict)
			require.Contains(t, planner.PlanNode(s.p, s.world(), s.node).Counts, planner.Count{Rule: policy.Clause{Kind: policy.KindRule, Name: "e"}, As: planner.Evicting})
		},
		"giving back an old value is paced too": func(t *testing.T) {
			newSim(t, rule).register(inPool, put("evict=old:NoExecute")).
				do(dev, label("pool")).has(evict).backfill().has("evict=old:NoExecute").noLedger()
		},
		"a touch from another policy, or a paused one, does nothing": func(t *testing.T) {
			s := newSim(t, plain).registerUnseen(inPool).
				do(dev, annotate(planner.TouchAnnotation(mustParse(t, none), planner.Touch{}))).has().noLedger()
			s.use(plain+"paused: true").do(dev, annotate(planner.TouchAnnotation(s.p, planner.Touch{}))).has()
		},
	})
}

func TestAWarnRuleLeavesInPlaceWhatAnEndedRuleHadSet(t *testing.T) {
	const trial = "{name: trial, nodeSelector: pool=gpu, taints: '" + gpu + "', protected: true, mode: Warn}"
	imported := func() *sim {
		return newSim(t, "rules: [{name: imported, allNodes: true, taints: '"+gpu+"', existing: Adopt}]").register(inPool, put(gpu))
	}
	imported().use("rules: ["+trial+"]").backfill().has(gpu).quiet().do(dev, drop(gpu)).has()
	imported().use("rules: [" + trial + ", {name: imported, nodeSelector: other, taints: '" + gpu + "'}]").backfill().has(gpu).quiet()
	imported().use("rules: [" + trial + "]").backfill().use(none).backfill().has().noLedger()

	// It does not keep the taint of a rule that is still enforced, and only stops applying.
	sick := `{name: sick, allNodes: true, when: "'sick' in node.metadata.labels", taints: '` + gpu + "'}"
	newSim(t, "rules: ["+trial+", "+sick+"]").register(inPool, label("sick=")).has(gpu).do(dev, label("sick")).backfill().has()
}

func TestWarnMode(t *testing.T) {
	warn := gpuRule("protected: true, mode: Warn")
	newSim(t, warn).register(inPool).warned("would add").has().noLedger().
		do(dev, put(gpu)).
		do(dev, drop(gpu)).warned("would deny")

	s := newSim(t, protected).register(inPool).
		use(warn).backfill().
		do(dev, label("pool=web")).has(gpu)
	require.NotContains(t, s.node.Annotations, names.Protected)
	s.use(strings.Replace(warn, "name: gpu", "name: new", 1)).backfill().has(gpu).
		use(none).backfill().has().noLedger()

	newSim(t, protected).register(inPool).
		do(dev, label("pool")).
		use(warn).backfill().
		use(protected).backfill().has(gpu)
	newSim(t, protected).register(inPool).use(warn).do(dev, drop(gpu)).has().noLedger()
}

func TestAuthoritative(t *testing.T) {
	spared := []string{"kept:NoSchedule", "guarded:NoSchedule", "warned:NoSchedule", "frozen:NoSchedule", "talos:NoSchedule", "a.k8s.io/x:NoSchedule"}
	newSim(t, `
rules:
- {name: w, allNodes: true, mode: Warn, taints: 'warned:NoSchedule'}
- {name: f, allNodes: true, when: "node.metadata.labels.missing == ''", taints: 'frozen:NoSchedule'}
guards: [{name: g, taints: guarded}]
authoritative: {allNodes: true, keep: 'ke*'}`).
		register(put(spared...), put(cloud, "notk8s.io/x:NoSchedule"), annotate("talos.dev/owned-taints", `["talos"]`)).
		backfill().has(append([]string{cloud, "notk8s.io/x:NoSchedule"}, spared...)...).
		do(dev, drop(cloud), put("new:NoSchedule")).warned("authoritative will remove it").backfill().has(spared...)
}

func TestSources(t *testing.T) {
	rule := "rules: [{name: m, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node, taintsFrom: taints, labelsFrom: labels}}]\nauthoritative: {allNodes: true}"
	s := newSim(t, rule)
	s.source.items = []map[string]any{{"node": "n", "taints": []any{gpu, "bad taint"}, "labels": map[string]any{"a": "1.10"}}}
	s.register().backfill().has(gpu).labelled("a=1.10")
	found, _ := s.source.Naming(s.p.Sources()[0], s.node)
	require.Len(t, found[0].Problems, 1)

	s.source.err = errors.New("forbidden")
	s.use(strings.Replace(rule, "name: m", "name: new", 1)).
		do(dev, put("other:NoSchedule")).backfill().has(gpu, "other:NoSchedule").labelled("a=1.10")
	require.Equal(t, `[rule "new" is frozen: source M: forbidden]`, fmt.Sprint(s.statuses(planner.Frozen)))

	s.source = objects{}
	s.backfill().has().labelled().noLedger()
}

func TestWhen(t *testing.T) {
	node := func(n *corev1.Node) {
		n.Status.Capacity = corev1.ResourceList{"memory": resource.MustParse("64Gi")}
	}
	for expression, want := range map[string]bool{
		"quantity(node.status.capacity.memory).isGreaterThan(quantity('32Gi'))": true,
		"'memory' in node.status.capacity && !('x' in node.metadata.labels)":    true,
		"node.status.conditions.exists(c, c.type == 'Ready')":                   false,
		"size(node.status.images) + size(node.status.allocatable) == 0":         true,
		"node.spec.unschedulable || has(node.spec.providerID)":                  false,
		"node.metadata.annotations[?'a'].orValue('b') == 'b'":                   true,
	} {
		s := newSim(t, fmt.Sprintf("rules: [{name: w, allNodes: true, when: %q, taints: '%s'}]", expression, gpu)).
			register(node)
		require.Empty(t, s.last.Problems, expression)
		require.Equal(t, want, len(s.taints()) == 1, expression)
	}

	ten := "[0,1,2,3,4,5,6,7,8,9]"
	s := newSim(t, "rules: [{name: w, allNodes: true, taints: '"+gpu+"', when: '"+strings.Repeat(ten+".all(x, ", 6)+"true))))))'}]").
		register().has()
	require.Contains(t, s.last.Problems[0].Message, "cost limit")

	newSim(t, gpuRule(`protected: true, when: "int(node.metadata.labels.n) > 0"`)).
		register(inPool, label("n=1")).
		do(dev, label("n=x")).backfill().has(gpu).
		denied(planner.Forbidden, dev, drop(gpu)).
		do(dev, label("n=0")).has(gpu).
		do(dev, label("n=1")).has(gpu)
}

func TestLedger(t *testing.T) {
	bring := func(from *sim) change {
		return func(n *corev1.Node) { n.Annotations = maps.Clone(from.node.Annotations) }
	}
	run(t, map[string]func(*testing.T){
		"one brought in an outage carries no release": func(t *testing.T) {
			released := newSim(t, protected).register(inPool).do(ops, drop(gpu))
			newSim(t, protected).registerUnseen(inPool, bring(released)).backfill().has(gpu)
		},
		"one brought in an outage owns only what is on the node": func(t *testing.T) {
			newSim(t, none).registerUnseen(bring(newSim(t, plain).register(inPool))).
				do(dev, put(gpu)).backfill().has(gpu).noLedger()
		},
		"one that cannot be read is rebuilt, and removes nothing": func(t *testing.T) {
			for _, text := range []string{"", "{", `{"version":99}`, `{"version":1,"taints":{"gpu:NoSchedule":{"origin":"overrode","previous":"not valid"}}}`} {
				s := newSim(t, protected).registerUnseen(inPool, put(gpu), annotate(names.Ledger, text)).backfill()
				require.Contains(t, s.last.Problems[0].Message, "rebuilt")
				s.denied(planner.Forbidden, dev, drop(gpu)).use(none).backfill().has(gpu).noLedger()
			}
		},
		"a newer one is left whole": func(t *testing.T) {
			newer := map[string]string{names.Ledger: `{"version":3,"node":"unseen","taints":[7]}`, names.Protected: `["old:NoSchedule"]`, names.Prefix + "more": "x"}
			s := newSim(t, plain).registerUnseen(inPool, put("old:NoSchedule"), func(n *corev1.Node) { n.Annotations = maps.Clone(newer) })
			s.backfill().has(gpu, "old:NoSchedule").
				denied(planner.Unrecorded, dev, drop("old:NoSchedule")).
				use(none).
				do(dev, label("x=y")).backfill()
			require.Equal(t, newer, s.node.Annotations)
		},
		"a newer one is no way out of protection": func(t *testing.T) {
			newSim(t, protected).registerUnseen(inPool, annotate(names.Ledger, `{"version":3,"node":"n"}`)).
				backfill().do(dev, label("pool")).denied(planner.Unrecorded, dev, drop(gpu))
		},
		"one from an earlier node of the same name does not end initialization": func(t *testing.T) {
			s := newSim(t, once).register(inPool)
			s.registerUnseen(inPool, put(pending), bring(s)).node.CreationTimestamp.Time = s.now.Add(time.Minute)
			s.backfill().has("once:NoSchedule")
		},
		"one that does not fit never stops a registration": func(t *testing.T) {
			s := newSim(t, protected).register(inPool, annotate("pad", strings.Repeat("x", 256<<10-10))).has(gpu).noLedger()
			require.False(t, planner.PlanNode(s.p, s.world(), s.node).Write)
			s.denied(planner.Forbidden, dev, drop(gpu))
		},
		"version 1 is not rewritten for its version, but a change makes it version 2": func(t *testing.T) {
			s := newSim(t, protected).register(inPool).do(kubelet, label("x=y"))
			require.Contains(t, s.node.Annotations[names.Ledger], `"version":2`)
			s.node.Annotations[names.Ledger] = strings.Replace(s.node.Annotations[names.Ledger], `"version":2`, `"version":1`, 1)
			require.Contains(t, s.quiet().do(kubelet, label("x=z")).node.Annotations[names.Ledger], `"version":1`)
			require.Contains(t, s.do(ops, drop(gpu)).node.Annotations[names.Ledger], `"version":2`)
		},
		"version 1 opens whole": func(t *testing.T) {
			text, err := os.ReadFile("testdata/ledger-v1.yaml")
			require.NoError(t, err)
			var golden struct {
				Policy string
				Node   *corev1.Node
			}
			require.NoError(t, yaml.UnmarshalStrict(text, &golden))
			s := newSim(t, golden.Policy)
			s.node, s.version = golden.Node, 100
			// All that is due is to tell, once, of the relabel that left a taint behind.
			require.Empty(t, s.touch(planner.Touch{}).last.Changes)
			require.Equal(t, []corev1.Taint{parsed("left:NoSchedule")}, planner.Taints(s.last.Relabelled))
			require.False(t, planner.PlanNode(s.p, s.world(), s.node).Write)
			s.denied(planner.Forbidden, dev, drop("left:NoSchedule")).use(none).backfill().
				has("overrode=old:NoSchedule", "once:NoSchedule").labelled("pool=web", "rack=r0").noLedger()
		},
	})
}

func TestTheLedgerTellsTheLockWhichAdditionsAreRestricted(t *testing.T) {
	const guard = "guards: [{name: g, nodeSelector: pool=gpu, taints: ['*:NoExecute', sec], restrict: Add}]\n"
	listed := func(s *sim) string { return s.node.Annotations[names.Guarded] }
	s := newSim(t, guard).register(inPool)
	require.Equal(t, "*:NoExecute,sec:*", listed(s))
	stripped := changed(s.node, []change{wipeAnnotations})
	require.Equal(t, planner.Tampered, planner.Validate(s.p, s.world(), planner.Write{Old: s.node, New: stripped, Actor: dev}, false).Reason)
	s.do(dev, label("pool=web")).backfill().noLedger()

	newSim(t, "mode: Warn\n"+guard).register(inPool).noLedger()
	s = newSim(t, guard).register(inPool, put(cloud)).noLedger()
	require.NotEmpty(t, listed(s.do(dev, drop(cloud))))
	s.use(none).backfill().noLedger()
}

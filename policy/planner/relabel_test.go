package planner_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func protectedWhen(when, extra string) string {
	return "rules: [{name: gpu, allNodes: true, when: " + strconv.Quote(when) + ", taints: ['" + gpu + "'], protected: true, allow: {groups: [ops]}, " + extra + "}]\n"
}

func TestAChangeThatTurnsAWhenFalseIsARelabel(t *testing.T) {
	noted, unnoted := annotate("tier", "gpu"), annotate("tier", "web")
	for name, c := range map[string]struct {
		when          string
		born, relabel change
	}{
		"a label's value":          {"node.metadata.labels[?'pool'].orValue('') == 'gpu'", inPool, label("pool=web")},
		"a label as a field":       {"node.metadata.labels.pool == 'gpu'", inPool, label("pool=web")},
		"a label that goes":        {"'pool' in node.metadata.labels", inPool, label("pool")},
		"a label that comes":       {"!has(node.metadata.labels.open)", inPool, label("open=yes")},
		"one of all labels goes":   {"node.metadata.labels.exists(k, k.startsWith('po'))", inPool, label("pool")},
		"one of all labels comes":  {"node.metadata.labels.all(k, !k.startsWith('open'))", inPool, label("opened=yes")},
		"an annotation":            {"node.metadata.?annotations[?'tier'].orValue('') == 'gpu'", noted, unnoted},
		"one of all annotations":   {"node.metadata.annotations.exists(k, v, v == 'gpu')", noted, unnoted},
		"metadata under some name": {"[node.metadata].all(m, m.labels.pool == 'gpu')", inPool, label("pool=web")},
	} {
		t.Run(name, func(t *testing.T) {
			born := func(extra string) *sim { return newSim(t, protectedWhen(c.when, extra)).register(c.born).has(gpu) }
			born("").do(dev, c.relabel).warned("stays and is still protected").backfill().has(gpu).denied(planner.Forbidden, dev, drop(gpu)).
				do(ops, drop(gpu)).backfill().has().noLedger()
			born("").do(kubelet, c.relabel).backfill().has(gpu).do(dev, label("other=edit")).backfill().has(gpu).denied(planner.Forbidden, dev, drop(gpu))
			born("").do(ops, c.relabel).has()

			for actor, want := range map[string][]string{"dev": {gpu}, "ops": nil} {
				s := born("clearAfter: 1m")
				if actor == "dev" {
					s.do(dev, c.relabel)
				} else {
					s.do(ops, c.relabel)
				}
				s.backfill().has(gpu).now = s.now.Add(time.Hour)
				s.backfill().has(want...)
			}
		})
	}
}

func TestARelabelledTaintStillGoesForAnyOtherReason(t *testing.T) {
	const when = "node.metadata.labels.pool == 'gpu' && node.spec.unschedulable"
	cordon := func(on bool) change { return func(n *corev1.Node) { n.Spec.Unschedulable = on } }
	relabelled := func() *sim {
		return newSim(t, protectedWhen(when, "")).register(inPool, cordon(true)).do(dev, label("pool=web")).backfill().has(gpu)
	}
	relabelled().do(dev, cordon(false)).backfill().has()
	relabelled().use(protectedWhen("node.metadata.labels.pool == 'tpu'", "")).backfill().has()
	relabelled().use(none).backfill().has()
	// A when that fails in between hides neither the relabel nor the other reason.
	newSim(t, protectedWhen(when, "")).register(inPool, cordon(true)).do(kubelet, label("pool")).backfill().
		do(kubelet, label("pool=web")).backfill().has(gpu).do(dev, cordon(false)).backfill().has()
}

func TestPaddingWhatAWhenReadsIsNoWayRound(t *testing.T) {
	unhold := func(n *corev1.Node) { delete(n.Annotations, "hold") }
	for _, when := range []string{"'hold' in node.metadata.annotations", "node.metadata.annotations.exists(k, k.startsWith('ho'))"} {
		padded := func() *sim {
			return newSim(t, protectedWhen(when, "")).register(annotate("hold", "x")).do(dev, annotate("hold", strings.Repeat("x", 9000))).backfill().has(gpu)
		}
		padded().do(dev, unhold).backfill().has(gpu).do(dev, label("other=edit")).backfill().has(gpu).denied(planner.Forbidden, dev, drop(gpu))
		padded().do(kubelet, unhold).backfill().has(gpu).use(protectedWhen("'other' in node.metadata.annotations", "")).backfill().has()
		padded().do(ops, unhold).has()
	}
}

func TestARelabelDoesNotGetRoundAGuardsWhen(t *testing.T) {
	const guard = `guards: [{name: g, when: "node.metadata.labels.pool == 'gpu'", taints: gpu, allow: {groups: ops}}]`
	newSim(t, guard).register(inPool, put(gpu)).do(kubelet, label("pool=web")).backfill().denied(planner.Forbidden, dev, drop(gpu)).do(ops, drop(gpu)).has()
}

func TestAnUnprotectedTaintFollowsItsWhen(t *testing.T) {
	newSim(t, `rules: [{name: r, allNodes: true, when: "node.metadata.labels.pool == 'gpu'", taints: '`+gpu+`'}]`).
		register(inPool).do(dev, label("pool=web")).has().noLedger()
}

func TestOnlyAWhenThatReadsMoreThanMetadataCanBeLifted(t *testing.T) {
	require.Empty(t, mustParse(t, protectedWhen("'pool' in node.metadata.labels", "")).Warnings())
	require.Contains(t, mustParse(t, protectedWhen("node.spec.unschedulable", "")).Warnings()[0], "can lift it")
}

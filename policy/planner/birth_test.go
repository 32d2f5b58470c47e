package planner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const birth = "node.kubernetes.io/not-ready:NoSchedule"

func TestFinishingANode(t *testing.T) {
	const everything = `rules:
- {name: once, nodeSelector: pool=gpu, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}
- {name: agents, nodeSelector: pool=gpu, taints: 'starting:NoSchedule', until: {when: node.spec.unschedulable}}
- {name: evicts, nodeSelector: pool=gpu, taints: '` + evict + `', maxEvictingNodes: 0, drain: {}}
`
	all := []string{"once:NoSchedule", "starting:NoSchedule", evict}
	missed := func(t *testing.T, text string) *sim { return newSim(t, text).registerUnseen(inPool, put(birth)) }
	run(t, map[string]func(*testing.T){
		"it gets what it would have got at registration": func(t *testing.T) {
			s := missed(t, everything)
			require.True(t, planner.GateHolds(s.p, s.world(), s.node))
			s.touch(planner.Touch{}).has(append(all, birth)...)
			require.False(t, planner.GateHolds(s.p, s.world(), s.node))
		},
		"during a pause too": func(t *testing.T) {
			missed(t, everything+"paused: true").touch(planner.Touch{}).has(append(all, birth)...)
		},
		"from any write that comes first, even the one that opens it": func(t *testing.T) {
			missed(t, everything).do(dev, label("a=b")).has(append(all, birth)...)
			missed(t, everything).do(dev, drop(birth)).has(all...)
		},
		"a node that has been open does not": func(t *testing.T) {
			wasOpen := func(n *corev1.Node) { n.Spec.Taints[0].TimeAdded = new(metav1.Now()) }
			newSim(t, everything).registerUnseen(inPool, put(birth), wasOpen).touch(planner.Touch{}).do(dev, label("a=b")).lacks("once:NoSchedule", evict)
		},
		"nor one that is given a taint like the birth taint": func(t *testing.T) {
			newSim(t, none).register(inPool).do(dev, put(birth)).use(once).backfill().has(birth)
		},
		"a taint that its agent took off is not given again": func(t *testing.T) {
			preferred := strings.Replace(once, "NoSchedule", "PreferNoSchedule", 1)
			newSim(t, preferred).register(inPool, put(birth)).do(dev, drop("once:PreferNoSchedule")).backfill().has(birth).
				do(dev, drop(birth)).backfill().has().noLedger()
		},
		"a ledger that it brought counts for nothing": func(t *testing.T) {
			other := newSim(t, plain).register(inPool, put(birth)).do(dev, label("a=b")).after(time.Hour)
			bring := func(n *corev1.Node) { n.Name, n.Annotations = "m", other.node.Annotations }
			newSim(t, once).registerUnseen(inPool, put(birth), bring).touch(planner.Touch{}).has("once:NoSchedule", birth)
		},
		"protection holds on it": func(t *testing.T) {
			newSim(t, protected).registerUnseen(inPool, put(birth, gpu)).denied(planner.Forbidden, dev, drop(gpu))
		},
		"a closing rule that does not apply leaves an empty ledger until it opens": func(t *testing.T) {
			s := newSim(t, protectedWhen("node.spec.unschedulable", "")).register(put(birth)).backfill()
			require.False(t, planner.Unfinished(s.node))
			s.do(dev, drop(birth)).backfill().noLedger()
		},
		"a node that no rule concerns has no ledger, unless the gate is behind": func(t *testing.T) {
			s := newSim(t, protected).register(put(birth)).backfill().noLedger()
			require.False(t, planner.Unfinished(s.touch(planner.Touch{Open: true}).backfill().node))
		},
	})
}

func TestABirthTaintMayHaveTheTimeOfTheNodesCreation(t *testing.T) {
	for after, isBirth := range map[time.Duration]bool{-time.Hour: true, 0: true, time.Second: true, 2 * time.Second: false} {
		s := newSim(t, protected)
		s.registerUnseen(inPool, put(birth), func(n *corev1.Node) {
			n.CreationTimestamp, n.Spec.Taints[0].TimeAdded = metav1.NewTime(s.now), new(metav1.NewTime(s.now.Add(after)))
		})
		require.Equal(t, isBirth, planner.Unfinished(s.node), after)
	}
}

func TestANodeWhoseLabelsComeDuringAnOutage(t *testing.T) {
	const (
		joining = "node.cluster.x-k8s.io/uninitialized:NoSchedule"
		rules   = `rules:
- {name: all, allNodes: true, taints: [{key: agent, effect: NoSchedule, propagation: OnInitialization}]}
- {name: once, nodeSelector: pool=gpu, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}
- {name: evicts, nodeSelector: pool=gpu, taints: '` + evict + `', maxEvictingNodes: 0}`
	)
	run(t, map[string]func(*testing.T){
		"it is finished, though it has a ledger": func(t *testing.T) {
			s := newSim(t, rules).register(put(birth, joining))
			s.store(changed(s.node, []change{inPool, drop(joining), drop("agent:NoSchedule")}))
			require.True(t, planner.GateHolds(s.p, s.world(), s.node))
			s.touch(planner.Touch{}).has(birth, "once:NoSchedule", evict)
			require.False(t, planner.Unfinished(s.node))
		},
		"it is not held if they call for nothing more": func(t *testing.T) {
			s := newSim(t, rules).register(put(birth, joining))
			s.store(changed(s.node, []change{label("pool=web"), drop(joining)}))
			require.False(t, planner.GateHolds(s.p, s.world(), s.node))
		},
		"the write that ends its initialization changes the ledger, to pass the gate": func(t *testing.T) {
			s := newSim(t, protectedWhen("node.spec.unschedulable", "")).register(put(birth, joining)).do(dev, drop(birth)).backfill().noLedger()
			require.NotEmpty(t, s.do(dev, drop(joining)).node.Annotations[names.Ledger])
			s.backfill().noLedger()
		},
	})
}

// served makes a node as the birth policy does, of one that registers with gpu=old.
func served(n *corev1.Node) {
	n.CreationTimestamp = metav1.Unix(1_800_000_000, 0)
	inPool(n)
	put(birth, gpu, "once:NoSchedule")(n)
	n.Annotations = map[string]string{names.Protected: `["gpu:NoSchedule"]`, names.Ledger: `{"version":2,"node":"n","taints":{
		"gpu:NoSchedule":{"value":"true","rule":"gpu","origin":"overrode","previous":"old","matched":[{"pool":"gpu"}]},
		"once:NoSchedule":{"value":"","rule":"once","origin":"added","once":true,"matched":[{"pool":"gpu"}]}}}`}
}

func TestTheBirthPolicysLedger(t *testing.T) {
	const rules = `rules:
- {name: gpu, nodeSelector: pool=gpu, taints: '` + gpu + `', protected: true}
- {name: once, nodeSelector: pool=gpu, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}`
	run(t, map[string]func(*testing.T){
		"the webhook does the work again, and reports it": func(t *testing.T) {
			s := newSim(t, rules).register(served).has(birth, gpu, "once:NoSchedule")
			require.Len(t, s.last.Changes, 2)
			s.use(none).backfill().has(birth, "gpu=old:NoSchedule", "once:NoSchedule")
		},
		"what an outdated birth policy gave is undone": func(t *testing.T) {
			newSim(t, none).register(served).has(birth, "gpu=old:NoSchedule").noLedger()
		},
		"a replica that has no policy leaves it": func(t *testing.T) {
			s := newSim(t, none)
			s.p = policy.None()
			require.Equal(t, blank([]change{served}).Annotations, s.register(served).has(birth, gpu, "once:NoSchedule").node.Annotations)
		},
		"after an outage the taints are ours and protected": func(t *testing.T) {
			s := newSim(t, rules).registerUnseen(served)
			require.False(t, planner.GateHolds(s.p, s.world(), s.node))
			s.backfill().denied(planner.Forbidden, dev, drop(gpu)).use(none).backfill().has(birth, "gpu=old:NoSchedule", "once:NoSchedule")
		},
		"a taint that its agent took off meanwhile is not given again": func(t *testing.T) {
			newSim(t, rules).registerUnseen(served, drop("once:NoSchedule")).backfill().has(birth, gpu)
		},
		"a relabel meanwhile lifts no protection": func(t *testing.T) {
			newSim(t, rules).registerUnseen(served, label("pool=web")).backfill().has(birth, gpu, "once:NoSchedule")
		},
	})
}

func (s *sim) lacks(taints ...string) {
	for _, text := range taints {
		require.NotContains(s.t, s.taints(), text)
	}
}

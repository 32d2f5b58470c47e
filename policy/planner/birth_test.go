package planner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
			require.True(t, planner.Gated(s.p, s.node))
			s.touch(planner.Touch{}).has(append(all, birth)...)
			require.False(t, planner.Gated(s.p, s.node))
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

func (s *sim) lacks(taints ...string) {
	for _, text := range taints {
		require.NotContains(s.t, s.taints(), text)
	}
}

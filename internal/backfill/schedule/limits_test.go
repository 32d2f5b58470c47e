package schedule

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func nodeWith(name string, words ...string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	for _, word := range words {
		if strings.Contains(word, ":") {
			node.Spec.Taints = append(node.Spec.Taints, taint.Split(word))
		} else {
			node.Labels[word] = ""
		}
	}
	return node
}

func heldAmong(p *policy.Policy, nodes []*corev1.Node) (names []string) {
	s, needs := New(Options{}), map[string][]planner.Need{}
	s.Restart(start, p, nil)
	for _, node := range nodes {
		needs[node.Name] = s.Plan(planner.World{}, node, true).Needs
	}
	for _, node := range nodes {
		if slices.ContainsFunc(s.Statuses(nil, needs[node.Name]), func(one planner.Status) bool { return one.State == planner.Held }) {
			names = append(names, node.Name)
		}
	}
	return names
}

func TestMaxNodesCountsTheNodesThatHaveOrAreDueATaint(t *testing.T) {
	nodes := []*corev1.Node{
		nodeWith("has", "pool", "sick", "a:NoSchedule"), nodeWith("due", "pool", "sick"), nodeWith("well", "pool"), nodeWith("x"), nodeWith("y"), nodeWith("z"),
	}
	held := func(fields string) []string {
		return heldAmong(newWorld(t, two, "rules: [{name: r, taints: 'a:NoSchedule', nodeSelector: pool, "+fields+"}]").p, nodes)
	}
	const when = `when: "'sick' in node.metadata.labels", `
	require.Empty(t, held(when+"maxNodes: 34%"), "that is 2 of the 3 in the pool")
	require.Equal(t, []string{"due"}, held(when+"maxNodes: 33%"))
	require.Empty(t, held("maxNodes: 50%"), "that is 3 of all 6")
	require.Equal(t, []string{"due", "well"}, held("maxNodes: 2"))
}

func TestByDefaultARuleMayEvictATenthOfTheNodesRoundedUp(t *testing.T) {
	p := newWorld(t, two, "rules: [{name: r, nodeSelector: sick, taints: '"+evicted+"'}]").p
	for _, c := range []struct{ nodes, sick, held int }{{1, 1, 0}, {10, 1, 0}, {10, 2, 2}, {11, 2, 0}, {11, 3, 3}} {
		var nodes []*corev1.Node
		for i := range c.nodes {
			nodes = append(nodes, nodeWith(strconv.Itoa(i)))
		}
		for _, node := range nodes[:c.sick] {
			node.Labels["sick"] = ""
		}
		require.Len(t, heldAmong(p, nodes), c.held, c)
	}
}

func TestATallyKeptUpToDateCountsWhatThereIsNow(t *testing.T) {
	p := newWorld(t, two, `rules:
- {name: capped, nodeSelector: a, taints: 'a:NoSchedule', maxNodes: 2}
- {name: drained, nodeSelector: b, taints: 'e:NoExecute', drain: {}, maxEvictingNodes: 50%}
- {name: frozen, nodeSelector: c, when: node.metadata.labels.a == '', taints: 'c:NoSchedule', for: 1m}`).p
	random := rand.New(rand.NewPCG(1, 1))
	tally, nodes := NewTally(p), map[string]*corev1.Node{}
	for range 500 {
		name := strconv.Itoa(random.IntN(5))
		if random.IntN(4) == 0 {
			delete(nodes, name)
			tally.Delete(name)
		} else {
			nodes[name] = nodeWith(name, slices.DeleteFunc([]string{"a", "b", "c", "a:NoSchedule"}, func(string) bool { return random.IntN(2) == 0 })...)
			tally.Set(name, planner.PlanNode(p, planner.World{}, nodes[name]))
		}
		capped, drained, frozen := Counts{}, Counts{}, Counts{}
		for _, node := range nodes {
			a, b, c := labels.Set(node.Labels).Has("a"), labels.Set(node.Labels).Has("b"), labels.Set(node.Labels).Has("c")
			capped[planner.Matched] += ones(a)
			capped[planner.Held] += ones(a && len(node.Spec.Taints) == 0)
			drained[planner.Held] += ones(b)
			frozen[planner.Frozen] += ones(c && !a)
			frozen[planner.Waiting] += ones(c && a)
		}
		got := tally.Summary().Rules
		require.Equal(t, [2]int{capped[planner.Matched], capped[planner.Held] * ones(capped[planner.Matched] > 2)}, [2]int{got[0].Counts[planner.Matched], got[0].Counts[planner.Held]})
		require.Equal(t, drained[planner.Held]*ones(drained[planner.Held] > (len(nodes)+1)/2), got[1].Counts[planner.Held])
		for state, n := range frozen {
			require.Equal(t, n, got[2].Counts[state], state)
		}
	}
}

func ones(b bool) int {
	if b {
		return 1
	}
	return 0
}

func TestARuleOnConditionsIsHeldAtHalfOfItsNodesAndAtLeastTwo(t *testing.T) {
	p := newWorld(t, two, "rules: [{name: r, nodeSelector: pool, when: 'size(node.status.conditions) > 0', taints: 'a:NoSchedule'}]").p
	for _, c := range []struct{ pool, sick, held int }{{2, 2, 0}, {3, 3, 3}, {7, 4, 0}, {7, 5, 5}} {
		nodes := []*corev1.Node{nodeWith("x"), nodeWith("y"), nodeWith("z")}
		for i := range c.pool {
			node := nodeWith(strconv.Itoa(i), "pool")
			node.Status.Conditions = make([]corev1.NodeCondition, ones(i < c.sick))
			nodes = append(nodes, node)
		}
		require.Len(t, heldAmong(p, nodes), c.held, c)
	}
}

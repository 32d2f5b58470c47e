package schedule

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// podOf takes YAML. A budget covers the namespaces "budgeted" and "spent", and evictions from "vm" are refused.
func podOf(t *testing.T, text string) *corev1.Pod {
	pod := &corev1.Pod{}
	require.NoError(t, yaml.UnmarshalStrict([]byte("{"+text+"}"), pod))
	return pod
}

func siteOf(node corev1.NodeStatus, all ...*corev1.Pod) Site {
	budgets := map[string][]*policyv1.PodDisruptionBudget{
		"budgeted": {{Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1}}}, "spent": {{}},
	}
	return Site{
		Node: &corev1.Node{Status: node}, Pods: all,
		Budgets: func(pod *corev1.Pod) []*policyv1.PodDisruptionBudget { return budgets[pod.Namespace] },
		Refused: func(pod *corev1.Pod) bool { return pod.Namespace == "vm" },
	}
}

func requestFor(explicit bool, since time.Time) Request {
	need := planner.Need{Kind: planner.Give, Change: planner.Change{Taint: taint.Split(evicted), Drains: true}, DrainSince: since}
	return Request{Need: need, Rule: &policy.Rule{Terms: policy.Terms{Drain: &policy.Drain{Explicit: explicit, EveryNode: explicit}}}}
}

func TestWhatStandsBetweenANodeAndItsNoExecute(t *testing.T) {
	const (
		free, budgeted = "metadata: {name: p}", "metadata: {namespace: budgeted, name: p}"
		late           = "creationTimestamp: '2030-01-01T00:00:01Z'"
		agent          = "metadata: {ownerReferences: [{kind: DaemonSet, controller: true}]}"
	)
	byDefault, explicit, begun := requestFor(false, time.Time{}), requestFor(true, time.Time{}), requestFor(false, start)
	dead := corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}}
	mounted := corev1.NodeStatus{VolumesInUse: []corev1.UniqueVolumeName{"disk"}}
	for name, c := range map[string]struct {
		drain       Request
		node        corev1.NodeStatus
		pod         string
		obstacle    string
		evict       int
		staysClosed bool
	}{
		"by default a pod with no budget does not":    {drain: byDefault, pod: free},
		"one with a budget does":                      {drain: byDefault, pod: budgeted, obstacle: "1 pod left", evict: 1},
		"so does one whose eviction would be refused": {drain: byDefault, pod: "metadata: {namespace: vm}", obstacle: "1 pod left", evict: 1},
		"even if it lands later":                      {drain: begun, pod: "metadata: {namespace: vm, " + late + "}", obstacle: "1 pod left", evict: 1},
		"but not on a dead node":                      {drain: begun, node: dead, pod: budgeted},
		"nor if it tolerates the taint":               {drain: byDefault, pod: budgeted + ", spec: {tolerations: [{key: e, operator: Exists}]}"},
		"unless that is only for a while":             {drain: byDefault, pod: budgeted + ", spec: {tolerations: [{key: e, operator: Exists, tolerationSeconds: 30}]}", obstacle: "1 pod left", evict: 1, staysClosed: true},
		"under an explicit drain any pod does":        {drain: explicit, pod: free, obstacle: "1 pod left", evict: 1},
		"but not a DaemonSet's":                       {drain: explicit, pod: agent},
		"except while volumes are in use":             {drain: explicit, node: mounted, pod: agent, obstacle: "volumes are still in use"},
		"a pod that lands later is left to the taint": {drain: begun, pod: "metadata: {" + late + "}"},
		"unless it has a budget":                      {drain: begun, pod: "metadata: {namespace: budgeted, " + late + "}", obstacle: "1 pod left", evict: 1},
		"Karpenter's mark holds an explicit drain":    {drain: explicit, pod: "metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}", obstacle: "asks not to be disrupted"},
		"for as long as it says":                      {drain: explicit, pod: "metadata: {annotations: {karpenter.sh/do-not-disrupt: 30s}, " + late + "}", obstacle: "1 pod left", evict: 1},
		"the cluster autoscaler's does too":           {drain: explicit, pod: "metadata: {annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'}}", obstacle: "asks not to be disrupted"},
		"and Cluster API's":                           {drain: explicit, pod: "metadata: {labels: {cluster.x-k8s.io/drain: wait-completed}}", obstacle: "asks not to be disrupted"},
		"no mark holds the default":                   {drain: byDefault, pod: "metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}"},
	} {
		t.Run(name, func(t *testing.T) {
			s := c.drain.Survey(siteOf(c.node, podOf(t, c.pod)), start.Add(time.Minute))
			if c.obstacle == "" {
				require.NoError(t, s.Obstacle)
			} else {
				require.Error(t, s.Obstacle)
				require.Contains(t, fmt.Sprint(s.Obstacle, s.Blockers), c.obstacle)
			}
			require.Len(t, s.Evict, c.evict)
			require.Equal(t, c.staysClosed, s.StaysClosed)
		})
	}

	t.Run("volumes are waited for two minutes", func(t *testing.T) {
		site := siteOf(mounted, podOf(t, agent))
		d := begun.after(begun.Survey(site, start), start)
		require.Error(t, d.Survey(site, start.Add(2*time.Minute-1)).Obstacle)
		require.NoError(t, d.Survey(site, start.Add(2*time.Minute)).Obstacle)
	})
	t.Run("a workload that keeps coming back is not evicted over and over", func(t *testing.T) {
		d, evictions := begun, 0
		for i := range 10 {
			pod := podOf(t, "metadata: {namespace: budgeted, ownerReferences: [{kind: ReplicaSet, name: web, controller: true}], "+late+"}")
			pod.UID = types.UID(strconv.Itoa(i))
			s := d.Survey(siteOf(corev1.NodeStatus{}, pod), start)
			require.Error(t, s.Obstacle)
			d, evictions = d.after(s, start), evictions+len(s.Evict)
		}
		require.Equal(t, 2, evictions)
	})
}

func TestWhenANodeInARollIsDrained(t *testing.T) {
	const stays = ", spec: {tolerations: [{key: e, operator: Exists}]}"
	dead := readyIs(corev1.ConditionUnknown)
	for name, c := range map[string]struct {
		node                  corev1.NodeStatus
		others                []corev1.Taint
		pod, staying, blocker string
		drained               bool
	}{
		"not while an evicted pod is there":      {pod: "metadata: {namespace: a, name: p}"},
		"nor one that a second NoExecute evicts": {others: []corev1.Taint{taint.Split("f:NoExecute")}, pod: "metadata: {namespace: a, name: p}" + stays},
		"a pod that tolerates it is named":       {pod: "metadata: {namespace: budgeted, name: p}" + stays, staying: "budgeted/p", drained: true},
		"and waited for if its budget is spent":  {pod: "metadata: {namespace: spent, name: p}" + stays, blocker: "allows no disruption (pod spent/p)"},
		"unless its node is dead":                {node: dead, pod: "metadata: {namespace: spent, name: p}" + stays, staying: "spent/p", drained: true},
		"or it has finished":                     {pod: "metadata: {namespace: spent, name: p}, status: {phase: Succeeded}" + stays, drained: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := Request{Need: planner.Need{Kind: planner.CallDrained, Change: planner.Change{Taint: taint.Split(evicted)}, Others: c.others}}
			s := r.Survey(siteOf(c.node, podOf(t, c.pod)), start)
			require.Equal(t, []any{c.drained, c.staying, 0}, []any{s.Obstacle == nil, s.Staying, len(s.Evict)})
			require.Equal(t, c.blocker == "", s.Blockers == nil)
			require.Contains(t, fmt.Sprint(s.Blockers), c.blocker)
		})
	}
}

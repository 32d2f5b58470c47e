package impact

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	gpu  = "- {name: gpu, nodeSelector: pool=gpu, taints: 'gpu=true:NoSchedule', protected: true, allow: {groups: [ops, sre]}, releaseFor: 4h}\n"
	tpu  = "- {name: tpu, nodeSelector: 'pool in (tpu, tpu2)', taints: 'tpu=true:NoSchedule', protected: true}\n" // These pools have no node.
	pci  = "- {name: pci, nodeSelector: pool=pci, taints: 'pci:NoSchedule', toleratedBy: {namespaces: [payments, 'pci-*']}}\n"
	cni  = "- {name: cni, nodeSelector: pool=gpu, taints: 'cni:NoSchedule', protected: true, until: {daemonSets: [a/cni], csiDrivers: [ebs]}}\n"
	db   = "- {name: db, nodeNames: ['db-*'], taints: 'db:NoSchedule'}\n"
	sick = "- {name: sick, nodeSelector: pool=gpu, when: node.spec.unschedulable, taints: 'sick:NoSchedule', protected: true}\n"

	guard   = "guards: [{name: sec, nodeSelector: pool=empty, taints: 'sec/*', restrict: [Add, Remove]}]\n"
	inForce = guard + "rules:\n" + gpu + tpu + pci + cni + db + sick
)

func parse(t *testing.T, text string) *policy.Policy {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text)})
	require.NoError(t, err, text)
	return p
}

type noAgents struct{}

func (noAgents) DaemonSet(string, *corev1.Node) (policy.Daemon, error) {
	return policy.Daemon{Template: &corev1.PodSpec{}}, nil
}
func (noAgents) CSIDrivers(*corev1.Node) ([]string, error) { return nil, nil }
func (noAgents) MayDrain() error                           { return nil }

// cluster has 20 nodes that registered under the policy. Only the three of pool=system can run taintkeeper's pods.
func cluster(t *testing.T, p *policy.Policy) Cluster {
	nodes, pools := forecast.Snapshot{}, make(watches.PoolList, 1)
	require.NoError(t, yaml.Unmarshal([]byte(`{metadata: {name: etl}, spec: {template: {metadata: {labels: {pool: etl}},
		spec: {taints: [{key: etl, effect: NoSchedule}], startupTaints: [{key: agent, effect: NoSchedule}]}}}}`), &pools[0]))
	world := planner.World{Now: time.Now(), Workloads: noAgents{}, Pools: pools}
	for pool, size := range map[string]int{"gpu": 2, "pci": 1, "db": 2, "web": 11, "batch": 1, "system": 3} {
		for i := range size {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(pool, "-", i), Labels: map[string]string{"pool": pool}}}
			if pool == "batch" {
				node.Spec.Taints = []corev1.Taint{{Key: "by-hand", Effect: corev1.TaintEffectNoSchedule}}
			}
			nodes[node.Name] = planner.Mutate(p, world, planner.Write{New: node}).Node
		}
	}
	return Cluster{World: world, Nodes: nodes, Pools: pools, Own: &corev1.PodSpec{NodeSelector: map[string]string{"pool": "system"}}}
}

func risksOf(t *testing.T, current *policy.Policy, text string) string {
	return strings.Join(Compare(t.Context(), parse(t, text), current, cluster(t, current)).ToConfirm, "\n")
}

func edited(from, to string) string {
	if !strings.Contains(inForce, from) {
		panic("the policy has no " + from)
	}
	return strings.Replace(inForce, from, to, 1)
}

func with(rule string) string { return inForce + "- {name: new, " + rule + "}\n" }

func TestEverydayEditsNeedNoConfirming(t *testing.T) {
	for name, text := range map[string]string{
		"a new pool's rule":                      with("nodeSelector: pool=arm, taints: 'arm:NoSchedule', protected: true"),
		"one with a protected key's other value": with("nodeSelector: type=h100, taints: 'gpu=h100:NoSchedule'"),
		"a new taint on a small pool":            with("nodeSelector: pool=db, taints: 'fast:NoSchedule'"),
		"a preference on every node":             with("allNodes: true, taints: 'old:PreferNoSchedule'"),
		"a label on every node":                  with("allNodes: true, labels: {managed: 'true'}"),
		"a trial on every node":                  with("allNodes: true, taints: 'new:NoSchedule', mode: Warn"),
		"a startup taint for new nodes":          with("nodeSelector: pool=web, taints: 'new:NoSchedule', until: {csiDrivers: [ebs]}"),
		"a condition that no node has":           with("allNodes: true, taints: 'new:NoExecute', when: node.spec.unschedulable"),
		"retiring a tenth of the nodes":          with("nodeSelector: pool=db, taints: 'retired:NoExecute'"),
		"a NoExecute that is held":               with("nodeSelector: pool=web, taints: 'retired:NoExecute'"),
		"a taint that the NodePool declares":     with("nodeSelector: pool=etl, taints: 'etl:NoSchedule'"),
		"a rename":                               edited("name: gpu", "name: accelerated"),
		"a rename of a guard":                    edited("name: sec", "name: security"),
		"a comment":                              inForce + "# Reviewed.\n",
		"another order":                          guard + "rules:\n" + sick + db + cni + pci + tpu + gpu,
		"a selector in another form":             edited("nodeSelector: pool=gpu", "nodeSelector: {matchLabels: {pool: gpu}}"),
		"a when that is folded anew":             edited("when: node.spec.unschedulable", "when: ' node.spec.unschedulable '"),
		"fewer allowed users":                    edited("[ops, sre]", "[ops]"),
		"a shorter releaseFor":                   edited("4h", "1h"),
		"a wider selector":                       edited("(tpu, tpu2)", "(tpu, tpu2, tpu3)"),
		"one rule split in two":                  edited("(tpu, tpu2)", "(tpu)") + "- {name: tpu2, nodeSelector: pool=tpu2, taints: 'tpu=true:NoSchedule', protected: true}\n",
		"fewer namespaces that may tolerate":     edited("[payments, 'pci-*']", "[pci-eu]"),
		"an until that waits for more":           edited("[a/cni]", "[a/cni, a/proxy]"),
		"a timeout that only reports":            edited("[ebs]", "[ebs], timeout: 10m"),
		"protecting a rule":                      edited("'db:NoSchedule'", "'db:NoSchedule', protected: true"),
		"deleting an unprotected rule":           edited(db, ""),
		"deleting one that has toleratedBy":      edited(pci, ""),
		"authoritative with nothing to remove":   inForce + "authoritative: {nodeSelector: pool=web}\n",
		"a pause":                                inForce + "paused: true\n",
	} {
		assert.Empty(t, risksOf(t, parse(t, inForce), text), name)
	}
}

func TestDangerousEditsMustBeConfirmed(t *testing.T) {
	for name, c := range map[string][2]string{
		"a typo in a protected rule":            {edited("pool=gpu", "pool=gup"), `rule "gpu" stops protecting gpu=true:NoSchedule, on 2 nodes`},
		"a typo in any rule":                    {edited("db-*", "bd-*"), `rule "db" selected some nodes, and would select none`},
		"a typo for a pool with no node":        {edited("tpu2", "tup2"), `rule "tpu" stops protecting tpu=true:NoSchedule, for nodes that may come`},
		"deleting such a pool's rule":           {edited(tpu, ""), "stops protecting tpu"},
		"a later rule with another value":       {with("nodeSelector: pool=tpu, taints: 'tpu=no:NoSchedule'"), "protects tpu=no:NoSchedule in place of"},
		"Warn mode":                             {inForce + "mode: Warn\n", "weakens protection"},
		"more allowed users":                    {inForce + "allow: {users: [eve]}\n", "also allows user eve"},
		"a dropped releaseFor":                  {edited(", releaseFor: 4h", ""), "lets a release last longer than 4h0m0s, on 2 nodes"},
		"a dropped toleratedBy":                 {edited(", toleratedBy: {namespaces: [payments, 'pci-*']}", ""), "lets more namespaces tolerate pci:NoSchedule"},
		"a wider toleratedBy":                   {edited("'pci-*'", "'p*'"), "lets more namespaces tolerate"},
		"a toleratedBy that only warns":         {edited("'pci-*']", "'pci-*'], mode: Warn"), "lets more namespaces tolerate"},
		"a timeout that removes":                {edited("[ebs]", "[ebs], timeout: 1m, onTimeout: Remove"), "lets an until take cni:NoSchedule off sooner"},
		"an until that waits for less":          {edited("daemonSets: [a/cni], ", ""), "off sooner"},
		"a protected taint given only once":     {edited("'gpu=true:NoSchedule'", "[{key: gpu, value: 'true', effect: NoSchedule, propagation: OnInitialization}]"), "only to new nodes"},
		"a protected rule that becomes a roll":  {edited("releaseFor: 4h", "releaseFor: 4h, maxUnavailable: 1"), "to new nodes only once they have a place"},
		"a protected rule's when":               {edited("node.spec.unschedulable", "'false'"), "stops protecting sick"},
		"a guard that restricts less":           {edited("Add, ", ""), "stops guarding the addition of sec/*"},
		"closing most nodes":                    {with("nodeSelector: pool=web, taints: 'new:NoSchedule'"), "it closes 11 of 20 running nodes"},
		"closing them after a for":              {with("nodeSelector: pool=web, when: 'true', for: 1m, taints: 'new:NoSchedule'"), "it closes 11 of 20"},
		"evicting many":                         {with("nodeSelector: pool=web, taints: 'new:NoExecute', maxEvictingNodes: 100%"), "NoExecute to 11 of 20"},
		"evicting many by several rules":        {with("nodeSelector: pool=db, taints: 'a:NoExecute'") + "- {name: b, nodeNames: web-0, taints: 'b:NoExecute'}\n", "NoExecute to 3 of 20"},
		"taking taintkeeper's last node":        {with("nodeSelector: pool=system, taints: 'new:NoSchedule'"), `extraTolerations: [{key: "new", operator: Exists}]`},
		"a taint that the NodePool lacks":       {with("nodeSelector: pool=etl, taints: 'new:NoSchedule'"), `NodePool "etl" does not declare`},
		"one from a when that a new node meets": {with("nodeSelector: pool=etl, taints: 'new:NoSchedule', when: \"!node.status.conditions.exists(c, c.type == 'Up')\""), "does not declare"},
		"absent removing one after a for":       {with("nodeSelector: pool=batch, absent: by-hand, when: 'true', for: 1s"), "absent remove taints from 1 node"},
		"taking the last node after a for":      {with("nodeSelector: pool=system, taints: 'new:NoSchedule', when: 'true', for: 1s"), "takes the last node"},
		"a selector on a label of our own":      {edited("nodeNames: ['db-*']", "nodeSelector: ours") + "- {name: l, nodeSelector: pool=db, labels: {ours: ''}}\n", "would select none"},
		"authoritative removing a taint":        {inForce + "authoritative: {allNodes: true}\n", "authoritative remove taints from 1 node"},
	} {
		assert.Contains(t, risksOf(t, parse(t, inForce), c[0]), c[1], name)
		assert.Empty(t, risksOf(t, parse(t, inForce).After(policy.Lineage{Previous: parse(t, c[0]).Hash, Since: time.Now()}), c[0]), "%s, as a return to the previous policy", name)
		assert.NotEmpty(t, risksOf(t, parse(t, inForce).After(policy.Lineage{Previous: parse(t, c[0]).Hash, Since: time.Now().Add(-61 * time.Minute)}), c[0]), "%s, as an old checkout", name)
	}
}

func TestALabelThatWeHaveSetSelectsNothing(t *testing.T) {
	const labelling = "- {name: l, nodeSelector: pool=db, labels: {ours: ''}}\n"
	assert.Contains(t, risksOf(t, parse(t, inForce+labelling), edited("nodeNames: ['db-*']", "nodeSelector: ours")+labelling), "would select none")
}

func TestEndingARuleThatAdoptedATaintIsRisky(t *testing.T) {
	adopting := parse(t, with("nodeSelector: pool=batch, taints: 'by-hand:NoSchedule', existing: Adopt"))
	assert.Contains(t, risksOf(t, adopting, inForce), "had adopted taints")
	assert.Empty(t, risksOf(t, adopting, inForce+"- {name: trial, allNodes: true, taints: 'by-hand:NoSchedule', mode: Warn}"), "a Warn rule leaves it in place")
}

func TestAnEditOfTheMainPolicyIsJudgedWithTheTeamsRules(t *testing.T) {
	const grant = "teams: [{name: ml, namespace: ml, nodeSelector: pool=web, keys: ['ml/*'], effects: [NoSchedule, NoExecute]}]\n"
	const protects, evicts = "taints: 'ml/a:NoSchedule', protected: true, allow: {groups: ml}", "taints: 'ml/a:NoExecute', maxEvictingNodes: 100%"
	for name, c := range map[string]struct{ team, was, is, want string }{
		"a rule that takes the taint over": {protects, "rules: []", "rules: [{name: m, allNodes: true, taints: 'ml/a:NoSchedule'}]", "weakens protection"},
		"an absent":                        {protects, "rules: []", "rules: [{name: m, allNodes: true, absent: ml/a}]", "weakens protection"},
		"a guard":                          {protects, "rules: []", "guards: [{name: m, allNodes: true, taints: ml/a, restrict: [Add]}]", "weakens protection"},
		"deleting an absent":               {evicts, "rules: [{name: m, allNodes: true, absent: ml/a}]", "rules: []", "NoExecute to 11 of 20"},
		"an edit beside the team":          {protects, "rules: []", "rules: [{name: m, nodeSelector: pool=db, taints: 'db:NoSchedule'}]", ""},
	} {
		main := parse(t, grant+c.was)
		team, err := behavior.Language.ParseTeam(main.Teams["ml"], map[string][]byte{
			"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [{name: r, allNodes: true, " + c.team + "}]}"),
		})
		require.NoError(t, err)
		current := main.Join(map[string]*policy.TeamPolicy{"ml": team})
		got := strings.Join(Compare(t.Context(), parse(t, grant+c.is).WithTeamsOf(current), current, cluster(t, current)).ToConfirm, "\n")
		assert.Contains(t, got, c.want, name)
		assert.Equal(t, c.want == "", got == "", "%s: %s", name, got)
	}
}

func TestTheAdviceOnTaintkeepersOwnTolerations(t *testing.T) {
	advice := func(text string, taints ...string) string {
		nodes := forecast.Snapshot{}
		for i, one := range taints {
			name := fmt.Sprint("n", i)
			nodes[name] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{taint.Split(one)}}}
		}
		c := Cluster{World: planner.World{Now: time.Now()}, Nodes: nodes, Own: &corev1.PodSpec{}}
		return strings.Join(c.Outlook(t.Context(), parse(t, text)).Placement(), " ")
	}
	const fargate = "eks.amazonaws.com/compute-type=fargate:NoSchedule"
	assert.Contains(t, advice("rules: []", fargate, fargate, "ours:NoSchedule"), `[{key: "ours", operator: Exists}]`)
	assert.Regexp(t, `a cold start can deadlock.*key: "vendor"`, advice("rules: [{name: r, allNodes: true, absent: vendor}]", "vendor:NoSchedule"))
	assert.Empty(t, advice("rules: [{name: r, allNodes: true, absent: vendor}]", "vendor:NoSchedule", "other:PreferNoSchedule"))
}

func TestWhatWasDueBeforeAnEditIsNoRiskOfIt(t *testing.T) {
	c, closing := cluster(t, parse(t, inForce)), with("nodeSelector: pool=web, taints: 'new:NoSchedule'")
	risks := func(text string) []string {
		return Compare(t.Context(), parse(t, text), parse(t, closing), c).ToConfirm
	}
	assert.Empty(t, risks(closing+"- {name: more, nodeSelector: pool=db, taints: 'more:NoSchedule'}"))
	assert.Equal(t, []string{"it closes 11 of 20 running nodes with NoSchedule"}, risks(closing+"- {name: more, nodeSelector: pool=web, taints: 'more:NoSchedule'}"))
}

func TestARuleThatWaitsOutItsForIsNotSaidToMatchNoNode(t *testing.T) {
	current := parse(t, inForce)
	warnings := func(when string) string {
		c := cluster(t, current)
		report := Compare(t.Context(), parse(t, with("nodeSelector: pool=db, taints: 'new:NoSchedule', for: 1m, when: '"+when+"'")), current, c)
		report.Advise(t.Context(), nil)
		return strings.Join(report.Warnings, "\n")
	}
	assert.NotContains(t, warnings("true"), "matches no node")
	assert.Contains(t, warnings("false"), `"new" matches no node`)
}

func TestConfirmAboveAddsToTheRisks(t *testing.T) {
	const careful = "confirmAbove: 1\n"
	current := parse(t, careful+inForce)
	assert.Empty(t, risksOf(t, current, careful+with("nodeSelector: pool=pci, taints: 'new:NoSchedule'")))
	assert.Contains(t, risksOf(t, current, careful+edited(db, "")), "changes taints on 2 running nodes, and confirmAbove allows 1")
	assert.Empty(t, risksOf(t, current, careful+with("allNodes: true, labels: {managed: 'true'}")), "labels do not count")
	assert.Empty(t, risksOf(t, current, careful+with("nodeSelector: pool=web, taints: 'retired:NoExecute'")), "nor do held taints")
	assert.Contains(t, risksOf(t, current, "confirmAbove: 2\n"+inForce), "raises confirmAbove")
	assert.Contains(t, risksOf(t, current, inForce), "drops confirmAbove")
}

func TestWithNoPolicyInForceTheLedgersSayWhatIsProtected(t *testing.T) {
	for text, risky := range map[string]bool{inForce: false, edited("pool=gpu", "pool=gup"): true} {
		c := cluster(t, parse(t, inForce))
		report := Compare(t.Context(), parse(t, text), policy.None(), c)
		assert.Equal(t, risky, len(report.ToConfirm) > 0, report.ToConfirm)
	}
}

func TestAPlanPromisesNoBudgetThatAnotherRuleWouldBreak(t *testing.T) {
	for other, want := range map[string]bool{"drain: {}": true, "drain: false": false, "drain: {onTimeout: Evict}": false} {
		rules := []string{"{name: a, nodeNames: db-0, taints: 'e:NoExecute', " + other + "}", "{name: b, nodeNames: db-0, taints: 'e:NoExecute'}"}
		for range 2 {
			slices.Reverse(rules)
			text := "rules: [" + strings.Join(rules, ", ") + "]"
			said := strings.Join(Compare(t.Context(), parse(t, text), nil, cluster(t, policy.None())).Evictions(), "\n")
			assert.Equal(t, want, strings.Contains(said, "within their"), "%s: %s", text, said)
		}
	}
}

// stoppingSource names every node. It calls stop once it has been asked about one of them so many times.
type stoppingSource struct {
	node  string
	times atomic.Int32
	stop  func()
}

func (s *stoppingSource) Naming(_ policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	time.Sleep(time.Second) // The policy in force has no source, so its forecast is over by then.
	if node.Name == s.node && s.times.Add(-1) == 0 {
		s.stop()
	}
	return []policy.SourceObject{{Name: "all"}}, nil
}

func TestAForecastThatRunsOutOfTimeStillTellsWhatItHasFound(t *testing.T) {
	current := parse(t, inForce)
	for _, c := range []struct {
		limit, node string
		times       int32
		want        string
	}{
		{"", "db-0", 1, `^$`}, // It is the second node, web-10 the 12th and web-4 the 15th. Up to six more may have been begun.
		{"", "web-10", 1, `^it closes 1[2-8] of 20 running nodes with NoSchedule$`},
		{", maxNodes: 100%", "web-4", 1, `^$`},
		{", maxNodes: 100%", "web-4", 3, `^it closes 15 of 20 running nodes with NoSchedule$`},
		{", maxNodes: 100%", "web-4", 99, `^it closes 20 of 20 running nodes with NoSchedule$`},
	} {
		closing := parse(t, with("source: {apiVersion: a/v1, kind: K, nodeNameFrom: spec.node}, taints: 'new:NoSchedule'"+c.limit))
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			saved, source := cluster(t, current), &stoppingSource{node: c.node, stop: cancel}
			source.times.Store(c.times)
			saved.World.Sources, saved.Pools, saved.Own.Tolerations = source, nil, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			assert.Regexp(t, c.want, strings.Join(Compare(ctx, closing, current, saved).ToConfirm, "\n"), "%+v", c)
		})
	}
}

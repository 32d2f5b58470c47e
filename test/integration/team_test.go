package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const (
	grants = `teams:
- {name: ml, namespace: ml, nodeSelector: pool=gpu, keys: ['ml.example.com/*']}
- {name: web, namespace: web, nodeSelector: pool=web, keys: ['web.example.com/*']}
`
	training = "ml.example.com/training:NoSchedule"
	serving  = "web.example.com/serving:NoSchedule"
)

func teamRule(name, taint, more string) string {
	return fmt.Sprintf("rules: [{name: %s, allNodes: true, taints: '%s', %s}]", name, taint, more)
}

// withTeams has a node for each team, and returns a member of ml who may only write ConfigMaps there.
func withTeams(t *testing.T) (harness.H, *harness.Actor) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Register("gpu-1", "pool=gpu")
	h.Register("web-1", "pool=web")
	h.Kubectl("create", "namespace", "web")
	h.Policy(grants)
	return h, newMember(h)
}

func newMember(h harness.H) *harness.Actor {
	h.Kubectl("create", "namespace", "ml")
	h.Kubectl("create", "role", "edit", "-n=ml", "--verb=get,create,update,patch", "--resource=configmaps")
	h.Kubectl("create", "rolebinding", "edit", "-n=ml", "--role=edit", "--user=ann")
	harness.Eventually(h, true, func() bool { return may(h, "ann", "create", "configmaps", "-n=ml") })
	return h.Only("ann")
}

func may(h harness.H, user string, what ...string) bool {
	_, err := h.Cluster.Kubectl("", append([]string{"auth", "can-i", "--as=" + user}, what...)...)
	return err == nil
}

func writeTeam(h harness.H, as *harness.Actor, namespace, text string) string {
	h.T.Helper()
	warnings, err := as.WriteTeam(namespace, text, "")
	h.Must(err)
	return warnings
}

func TestAMemberNeedsOnlyTheTeamsNamespace(t *testing.T) {
	h, ann := withTeams(t)
	h.Policy(grants + "rules: [{name: broken, nodeSelector: pool=web, when: node.metadata.labels.nope == 'x', taints: 'x:NoSchedule'}]")
	_, err := ann.WriteTeam("ml", teamRule("r", serving, ""), "")
	require.ErrorContains(t, err, `team.yaml:3:43: taint `+serving+` is outside the grant of team "ml", which has the keys [ml.example.com/*]`)

	protected := teamRule("training", training, "protected: true")
	require.Equal(t, "1 of 1 node will change: 1 taint added", writeTeam(h, ann, "ml", protected), "nothing is said of others' nodes or rules")
	h.Gets("gpu-1", training)
	h.Has(h.Register("gpu-2", "pool=gpu"), training)
	h.Has(h.Register("web-2", "pool=web"))
	require.Contains(t, h.Denied(h.As("dev").SetTaints("gpu-1")), `rule "ml/training"`)
	require.Equal(t, "ml", h.AwaitRecords("gpu-1", audit.Denied, 1)[0].Team)
	says(h, "since edit "+harness.TeamHash(protected)+", by ann", "explain", "gpu-1")

	_, err = ann.WriteTeam("ml", "rules: []", "")
	require.ErrorContains(t, err, "taintkeeper apply --team ml --confirm "+harness.TeamHash("rules: []"))
	_, err = ann.WriteTeam("ml", "rules: []", harness.TeamHash("rules: []"))
	h.Must(err)
	h.Gets("gpu-1")
	writeTeam(h, ann, "ml", protected)
	h.Gets("gpu-1", training)

	require.Contains(t, writeTeam(h, h.As("dev"), "default", "rules: [oops"), "no team has that namespace")
	out, _ := h.Run(1, "status")
	require.Contains(t, out, "default/taintkeeper-policy is ignored")
	require.Regexp(t, `ml +ml +`+harness.TeamHash(protected)+` +2 +1 +none\nweb +web +none +2 +0`, out)
}

func bindMember(h harness.H) {
	h.Kubectl("create", "clusterrolebinding", "look", "--clusterrole=taintkeeper-member", "--user=ann")
	h.Kubectl("create", "rolebinding", "look", "-n", names.Namespace, "--role=taintkeeper-member", "--user=ann")
	harness.Eventually(h, true, func() bool {
		return may(h, "ann", "list", "nodes") && may(h, "ann", "list", "controllerrevisions.apps", "-n", names.Namespace)
	})
}

func TestAMemberSeesNoPodAndIsToldWhatIsLeftOut(t *testing.T) {
	h, _ := withTeams(t)
	bindMember(h)
	for _, what := range []string{"pods -A", "pods -n=" + names.Namespace, "daemonsets -A", "controllerrevisions.apps -A", "configmaps/taintkeeper-policy -n=web"} {
		require.False(t, may(h, "ann", strings.Fields("list "+what)...), what)
	}
	h.Apply(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent, namespace: default}, spec: {selector: {matchLabels: {a: b}},
		template: {metadata: {labels: {a: b}}, spec: {tolerations: [{operator: Exists}], containers: [{name: c, image: x}]}}}}`)
	file := h.Write("ml.yaml", harness.Header+"rules:\n- {name: training, nodeNames: [gpu-1, web-1], taints: '"+training+"'}\n"+
		"- {name: starts, allNodes: true, taints: 'ml.example.com/starting:NoSchedule', until: {daemonSets: default/agent}}")
	run := func(command string) string {
		out, messages := h.Run(0, strings.Fields(command+" --as=ann")...)
		return out + messages
	}
	out := run("apply --yes --team=ml -f " + file)
	require.Contains(t, out, `"ml/training" has nodeNames that match no node in the team's grant: web-1`)
	require.Contains(t, out, "pods cannot be read")
	h.Has(h.Get("gpu-1"), training)
	h.Register("gpu-2", "pool=gpu")
	for _, command := range []string{"nodes", "explain gpu-2"} {
		out := run(command)
		require.Contains(t, out, "you cannot read default/agent, so what is due by ml/starts is left out")
		require.Contains(t, out, "waiting")
		require.NotContains(t, out, "frozen")
	}
	require.Contains(t, run("audit --team=ml"), "only what the journal keeps is shown")
	says(h, "No problems found", "status", "--as=ann")
	require.Contains(t, run("status"), "you may not read the ConfigMaps of 1 team (web)")
}

func TestAMemberRunsTheCommandsForATeam(t *testing.T) {
	h, _ := withTeams(t)
	h.Policy(grants + "rules: [{name: broken, allNodes: true, when: node.metadata.labels.nope == 'x', taints: 'x:NoSchedule'}]")
	bindMember(h)
	run := func(status int, args ...string) string {
		out, messages := h.Run(status, append(args, "--team=ml", "--as=ann")...)
		return out + messages
	}
	first := h.Write("ml.yaml", harness.Header+teamRule("training", training, ""))
	require.Contains(t, run(2, "plan", "-f", first, "--exit-code"), "+ "+training+"  on 1 node: gpu-1")
	require.Contains(t, run(0, "apply", "-f", first, "--yes"), "In ConfigMap ml/taintkeeper-policy: key ml.yaml is added")
	h.Has(h.Get("gpu-1"), training)
	require.Contains(t, run(0, "test", "-f", first, h.Write("cases.yaml", "apiVersion: taintkeeper.io/v1\nkind: TaintPolicyTest\ncases:\n"+
		"- {name: a, node: {metadata: {name: a, labels: {pool: gpu}}}, taints: '"+training+"'}\n- {name: b, node: {metadata: {name: b}}, taints: []}")), "2 cases, 0 failed")

	for i := range 11 {
		run(0, "apply", "--yes", "-f", h.Write("ml.yaml", harness.Header+teamRule("training", fmt.Sprintf("ml.example.com/v%d:NoSchedule", i), "")))
	}
	run(0, "rollback", "--yes")
	h.Has(h.Get("gpu-1"), "ml.example.com/v9:NoSchedule")
	saved := run(0, "get")
	require.Contains(t, saved, "namespace: ml")
	_, message := h.Run(1, "apply", "--yes", "-f", h.Write("saved.yaml", saved))
	require.Contains(t, message, "pass --team ml")
	require.Equal(t, 10, strings.Count(run(0, "history"), " ann "))
	harness.Eventually(h, 1, func() int { return strings.Count(h.Kubectl("get", "controllerrevisions", "-o=name"), "team-ml") })
	h.AwaitText(`"team":"ml"`, func() string { return run(0, "audit", "-o=json") })
	require.NotContains(t, run(0, "audit", "-o=json"), `"user":"admin"`)
	out, _ := h.Run(0, "history")
	require.NotContains(t, out, "ann")

	// The main policy's frozen rule has failed none of the above, and a team's held rule is no drift of the main policy.
	h.Register("gpu-2", "pool=gpu")
	run(3, "apply", "--yes", "-f", h.Write("held.yaml", harness.Header+teamRule("held", training, "maxNodes: 1")))
	out, _ = h.Run(0, "plan", "--exit-code", "-f", h.Write("main.yaml", harness.Header+grants))
	require.Contains(t, out, "0 of 3 nodes will change")
	require.Contains(t, out, `what team "ml" has due or held is left out`)
}

func TestATeamsTroubleInAnOutageIsItsOwn(t *testing.T) {
	h, ann := withTeams(t)
	protected := teamRule("training", training, "protected: true")
	writeTeam(h, ann, "ml", protected)
	h.Gets("gpu-1", training)
	h.AwaitGate("gpu")

	h.StopServing()
	writeTeam(h, ann, "ml", "rules: []")
	writeTeam(h, h.As("dev"), "web", teamRule("r", training, ""))
	h.Serve()
	h.Has(h.Register("gpu-2", "pool=gpu"), training)
	h.Policy(grants + "rules: [{name: all, allNodes: true, taints: 'all:PreferNoSchedule'}]")
	h.Gets("web-1", "all:PreferNoSchedule")
	h.Gets("gpu-1", "all:PreferNoSchedule", training)
	out, _ := h.Run(1, "status")
	require.Contains(t, out, `team "ml" holds a risky edit`)
	require.Contains(t, out, `team "web" is invalid`)
	harness.Eventually(h, 0.0, func() float64 { return h.Metric(`taintkeeper_team_policy_valid\{team="ml"`) })

	writeTeam(h, h.As("dev"), "web", teamRule("r", serving, ""))
	h.Gets("web-1", "all:PreferNoSchedule", serving)
	h.Kubectl("annotate", "configmap", "-n=ml", names.PolicyConfigMap, names.Confirm+"="+harness.TeamHash("rules: []"))
	h.Gets("gpu-1", "all:PreferNoSchedule")
}

func TestATeamsPolicyOutlastsItsNamespaceButNotItsGrant(t *testing.T) {
	h, ann := withTeams(t)
	h.Apply(h.Read("testdata/team-v1.yaml"))
	h.Gets("gpu-1", training)
	says(h, " ann ", "history", "--team=ml")
	const second = "ml.example.com/second:NoSchedule"
	both := teamRule("training", training+", "+second, "protected: true")
	writeTeam(h, ann, "ml", both)
	h.Gets("gpu-1", second, training)

	// No controller manager runs here, so the test does its part.
	h.Kubectl("delete", "namespace", "ml", "--wait=false")
	h.Kubectl("delete", "configmaps,roles,rolebindings", "--all", "-n=ml")
	_, err := h.Client.CoreV1().Namespaces().Finalize(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ml"}}, metav1.UpdateOptions{})
	h.Must(err)
	h.Serve()
	h.Has(h.Register("gpu-2", "pool=gpu"), second, training)
	says(h, "No problems found", "status")
	statusSays(h, 0, `warning: the ConfigMap of team "ml" is missing, so its last good policy is in force`)
	ann = newMember(h)
	h.Await(func() error { _, err := ann.WriteTeam("ml", both+"\n#", ""); return err })
	says(h, "No problems found", "status")

	narrow := strings.Replace(grants, "ml.example.com/*", "ml.example.com/training", 1)
	require.ErrorContains(t, h.WriteUnconfirmed(harness.Header+narrow), `rule "ml/training" stops protecting `+second)
	h.Policy(narrow)
	h.Gets("gpu-1", training)
	says(h, `the policy of team "ml" no longer fits its grant`, "status")
	h.Policy("rules: []")
	h.Gets("gpu-1")
	require.Empty(t, harness.LedgerOf(h.Get("gpu-1")))
	harness.Eventually(h, "", func() string { return h.Kubectl("get", "controllerrevisions", "-l", names.Team, "-o=name") })
	require.Contains(t, h.Policy(grants), `a policy of team "ml" in namespace ml is not previewed here`)
	h.Gets("gpu-1", second, training)
}

func TestTheReplicasReachNothingElseOfATeam(t *testing.T) {
	h, _ := withTeams(t)
	const self = "system:serviceaccount:" + names.Namespace + ":" + names.App
	require.True(t, may(h, self, "get", "configmaps/"+names.PolicyConfigMap, "-n=ml"))
	for _, what := range [][]string{{"get", "configmaps/other"}, {"list", "configmaps"}, {"update", "configmaps/" + names.PolicyConfigMap}, {"list", "controllerrevisions.apps"}} {
		require.False(t, may(h, self, append(what, "-n=ml")...), what)
	}
	create := func(old, replacement string) error {
		_, err := h.Cluster.Kubectl(strings.Replace(h.Read("testdata/team-v1.yaml"), old, replacement, 1), "create", "-f-", "--dry-run=server", "--as="+self)
		return err
	}
	h.AwaitText("may write only", func() string { return fmt.Sprint(create("taintkeeper-team-ml-7", "kube-proxy-1")) })
	require.ErrorContains(t, create("team: ml}", "team: ml, k8s-app: kube-proxy}"), "may write only")
	require.NoError(t, create("", ""))
}

func TestTheLockLetsReservedTaintsThroughOnANodeThatHasManyOthers(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	many := func(n int) (taints []string) {
		for i := range n {
			taints = append(taints, fmt.Sprintf("ml.example.com/t%d:PreferNoSchedule", i))
		}
		return taints
	}
	rule := func(name string, n int) string {
		return fmt.Sprintf("- {name: %s, nodeNames: %[1]s, protected: true, taints: '%s'}\n", name, strings.Join(many(n), ","))
	}
	h.Policy("guards: [{name: g, taints: 'ml.example.com/*', restrict: [Add, Remove]}]\nrules:\n" + rule("some", 61) + rule("most", 700))
	h.Register("some", "")
	h.Register("most", "")
	h.StopServing()
	controller := h.As("system:serviceaccount:kube-system:node-controller")
	for node, n := range map[string]int{"some": 61, "most": 700} {
		taints := many(n)
		require.Len(t, h.Get(node).Spec.Taints, n)
		add := func(taint string) (*corev1.Node, error) {
			stored := h.Get(node)
			stored.Spec.Taints = append(stored.Spec.Taints, harness.Node("", "", taint).Spec.Taints...)
			return controller.CoreV1().Nodes().Update(t.Context(), stored, metav1.UpdateOptions{})
		}
		h.OK(add("node.kubernetes.io/unreachable:NoExecute"))
		h.OK(add("karpenter.sh/disrupted:NoSchedule"))
		h.Locked(add("ml.example.com/new:NoSchedule"))
		h.Locked(controller.SetTaints(node, taints[1:]...))
	}
}

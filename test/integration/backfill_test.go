package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func versions(h harness.H) map[string]string {
	all := map[string]string{}
	for _, node := range h.Nodes() {
		all[node.Name] = node.ResourceVersion
	}
	return all
}

func TestTheBackfillCommand(t *testing.T) {
	h := shared(t, "--backfill=false")
	for _, name := range []string{"a", "b", "c", "refused"} {
		h.Register(name, "pool=gpu,name="+name)
	}
	h.RefuseUpdates("object.metadata.name == 'refused'", "not this one")
	h.AwaitText("not this one", func() string { _, err := h.As("dev").Patch("refused", "{}"); return fmt.Sprint(err) })
	own := "--kubeconfig=" + h.OwnKubeconfig

	h.Policy(plain + "paused: true")
	before := versions(h)
	out, _ := h.Run(3, "backfill", own)
	require.Contains(t, out, "paused")
	h.Has(h.Register("admitted", "pool=gpu"), gpu)
	before["admitted"] = h.Get("admitted").ResourceVersion

	h.Policy(plain)
	out, _ = h.Run(0, "backfill", own, "--dry-run")
	require.Contains(t, out, "+ "+gpu+"  on 4 nodes: a, b, c, refused")
	require.Equal(t, before, versions(h))

	out, _ = h.Run(0, "backfill", own, "--selector=name=a")
	require.Contains(t, out, "1 node: 1 changed")
	h.Has(h.Get("b"))

	out, _ = h.Run(1, "backfill", own)
	require.Contains(t, out, "5 nodes: 2 changed, 0 held, 1 failed")
	require.Contains(t, out, "not this one")
	h.AwaitRecords("b", audit.Backfilled, 1)

	h.Kubectl("delete", "node", "refused")
	before = versions(h)
	h.Run(0, "backfill", own)
	require.Equal(t, before, versions(h))
}

func TestAVanishingNodeIsNoFailure(t *testing.T) {
	h := shared(t, "--backfill=false")
	for i := range 6 {
		h.Register(fmt.Sprint("n", i), "pool=gpu")
	}
	h.Policy(plain)
	slow, err := h.Spawn(h.Command(binary, "backfill", "--qps=1"))
	require.NoError(t, err)
	harness.Eventually(h, true, func() bool { return len(h.Records("", audit.Backfilled)) > 0 })
	h.Kubectl("delete", "nodes", "--all")
	harness.Eventually(h, false, slow.Running)
	require.True(t, slow.ProcessState.Success(), h.Read(slow.Log))
}

func TestPlanForetellsExactlyWhatBackfillDoes(t *testing.T) {
	h := shared(t, "--backfill=false")
	from := rapid.SampledFrom[[]string]
	taints := from([]string{"a:NoSchedule", "a=1:NoSchedule", "b:NoExecute", "b=1:NoExecute", "c:PreferNoSchedule"})
	policies := rapid.Custom(func(t *rapid.T) string {
		var rules []string
		for i := range rapid.IntRange(0, 4).Draw(t, "") {
			rules = append(rules, fmt.Sprintf("{name: r%d, %s, taints: '%s', %s, maxEvictingNodes: %s}", i,
				from([]string{"allNodes: true", "nodeSelector: pool=p0", "nodeSelector: pool!=p1", "nodeNames: 'n[0-2]'"}).Draw(t, ""), taints.Draw(t, ""),
				from([]string{"existing: Keep", "existing: Adopt", "protected: true", "mode: Warn", "labels: {x: z}"}).Draw(t, ""),
				from([]string{"2", "50%", "100%"}).Draw(t, "")))
		}
		return "evictionInterval: 1ms\nrules: [" + strings.Join(rules, ", ") + "]\n" + from([]string{"", "", "authoritative: {nodeSelector: pool=p2}"}).Draw(t, "")
	})
	for i := range 6 {
		h.Register(fmt.Sprint("n", i), fmt.Sprint("pool=p", i%3), taints.Example(i))
	}
	for seed := range 15 {
		text := policies.Example(seed)
		args := []string{"plan", "-f", h.Write("proposed.yaml", harness.Header+text), "-o", "json"}
		out, _ := h.Run(0, args...)
		offline, _ := h.Run(0, append(args, "--nodes", h.Write("nodes.yaml", h.Kubectl("get", "nodes", "-oyaml")))...)
		var plan, offlinePlan impact.Report
		h.Must(json.Unmarshal([]byte(out), &plan))
		h.Must(json.Unmarshal([]byte(offline), &offlinePlan))
		require.Equal(t, plan.Nodes, offlinePlan.Nodes)

		want, status, before := map[string][]string{}, 0, versions(h)
		for _, node := range h.Nodes() {
			want[node.Name] = harness.TaintsOf(&node)
		}
		written := plan.LedgerOnly
		for _, n := range plan.Nodes {
			want[n.Name] = append(slices.DeleteFunc(want[n.Name], func(text string) bool { return slices.Contains(n.Remove, text) }), n.Add...)
			status, written = max(status, 3*min(len(n.Held), 1)), append(written, n.Name)
		}
		h.Policy(text)
		h.Run(status, "backfill")
		for _, node := range h.Nodes() {
			require.ElementsMatch(t, want[node.Name], harness.TaintsOf(&node), "%s under\n%s\n%s", node.Name, text, out)
			require.True(t, slices.Contains(written, node.Name) || before[node.Name] == node.ResourceVersion, "%s was written", node.Name)
		}
	}
}

func TestNoExecuteIsHeldAndThenPacedAcrossAJobAndTheLeader(t *testing.T) {
	h := shared(t)
	for i := range 5 {
		h.Register(fmt.Sprint("n", i), "")
	}
	h.Settle()
	rule := "evictionInterval: 500ms\nrules:\n- name: wide\n  nodeNames: 'n*'\n  taints: ['" + evict + "']\n"
	require.Contains(t, h.Policy(rule), "held")
	harness.Eventually(h, 5, func() int { return int(h.Metric(`taintkeeper_nodes\{state="held`)) })
	out, _ := h.Run(0, "explain", "n0")
	require.Contains(t, out, `rule "wide" is held: it would give NoExecute to 5 nodes, more than its maxEvictingNodes (1)`)
	h.Run(1, "status")
	h.Run(3, "backfill")
	require.Empty(t, h.Records("", audit.Backfilled))

	h.Policy(rule + "  maxEvictingNodes: 5")
	h.Run(0, "backfill")
	records := h.AwaitRecords("", audit.Backfilled, 5)
	for i := range records[1:] {
		require.GreaterOrEqual(t, records[i+1].Time.Sub(records[i].Time), 500*time.Millisecond)
	}

	// Nodes that backfill has tainted count, so a rule cannot creep past its limit.
	h.Register("other", "")
	h.Policy(strings.Replace(rule, "'n*'", "'*'", 1) + "  maxEvictingNodes: 5")
	h.Run(3, "backfill")
	h.Has(h.Get("other"))
}

func TestOneEditedRuleWritesOnlyItsNodes(t *testing.T) {
	h := shared(t)
	h.Policy(protected + "- {name: web, nodeSelector: pool=web, taints: 'web=1:NoSchedule'}")
	h.Register("web", "pool=web")
	h.Register("gpu", "pool=gpu")
	version := h.Get("gpu").ResourceVersion
	h.Policy(protected + "- {name: web, nodeSelector: pool=web, taints: 'web=2:NoSchedule'}")
	h.Settle()
	h.Has(h.Get("web"), "web=2:NoSchedule")
	require.Equal(t, version, h.Get("gpu").ResourceVersion)
}

func TestBackfillSeesWhatWhenReadsOfImages(t *testing.T) {
	h := shared(t)
	h.Register("n", "")
	h.OK(h.Kubelet("n").Patch("n/status", `{"status":{"images":[{"names":["cuda"]}]}}`))
	h.Settle()
	require.Contains(t, h.Policy(`rules: [{name: i, allNodes: true, when: "node.status.images.exists(i, 'cuda' in i.names)", taints: '`+gpu+`'}]`), "partial")
	h.Gets("n", gpu)
}

func TestOwnTouchesPassTheLockByOnlyWhileTheyShedNothing(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Register("n", "pool=gpu")
	// The replicas' own probes reach the lock too, and it refuses them all.
	lockCalls := func() float64 {
		return harness.Sum(h.Kubectl("get", "--raw=/metrics"), `apiserver_admission_webhook_admission_duration_seconds_count\{name="lock\S*rejected="false"`)
	}
	before := lockCalls()
	h.Policy(protected)
	h.Gets("n", gpu)
	require.Equal(t, before, lockCalls())

	h.StopServing()
	own := h.As("system:serviceaccount:"+names.Namespace+":"+names.App, "system:masters")
	h.Locked(own.Patch("n", `{"metadata":{"annotations":{"taintkeeper.io/seal":"new"}},"spec":{"taints":null}}`))
	h.Locked(own.Patch("n", `{"metadata":{"annotations":{"taintkeeper.io/seal":"new","taintkeeper.io/touch":"x"}}}`))
	h.Locked(own.Patch("n", `{"metadata":{"annotations":{"taintkeeper.io/protected":"[]"}}}`))
	h.Locked(h.As("dev").Patch("n", `{"metadata":{"annotations":{"taintkeeper.io/seal":"new"}}}`))
}

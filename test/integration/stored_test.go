package integration

import (
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func TestWhatBf1c19fStoredOpensWhole(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Kubectl("create", "namespace", "ml")
	stored := h.Read(filepath.Join(cluster.Root(), "internal", "revisions", "testdata", "bf1c19f.yaml"))
	h.Apply(regexp.MustCompile(`(?m)^  (uid|resourceVersion|creationTimestamp): .*\n`).ReplaceAllString(stored, ""))

	for range 2 { // The second replica reads what the first has stored.
		h.Serve()
		require.Equal(t, []string{training, gpu}, h.DryRun(harness.Node("n", "pool=gpu")))
		out, _ := h.Run(0, "history")
		require.Regexp(t, `08329be172f237f0 +2027-01-02T11:35:04Z +bob +team.yaml\nc5e545b2f88dc2df +2027-01-02T11:34:58Z +alice +team.yaml\n$`, out)
		out, _ = h.Run(0, "history", "--team=ml")
		require.Regexp(t, `0663ce205aad8d35 +\S+ +abe +team.yaml\n782c78f87f0ad901 +\S+ +ann +team.yaml\n$`, out)
		says(h, "name: first", "get", "c5e5")
		says(h, "name: trial", "get", "782c", "--team=ml")
		out, _ = h.Run(1, "status")
		for _, want := range []string{"08329be172f237f0, paused", "the policy ConfigMap holds a risky edit", `team "ml" holds a risky edit`} {
			require.Contains(t, out, want)
		}
		for _, want := range []string{"policyHash:08329be172f237f0", "lastError:the edit needs confirming", `unconfirmed.json:{"policy":"c92237d8600257f1"`} {
			h.AwaitText(want, h.Status)
		}
	}
	h.Kubectl("annotate", "configmap", names.PolicyConfigMap, names.Confirm+"=c92237d8600257f1")
	harness.Eventually(h, []string{training}, func() []string { return h.DryRun(harness.Node("n", "pool=gpu")) })
	statusSays(h, 1, "c92237d8600257f1, paused")
}

func TestAPolicyThatIsLostAltogetherKeepsItsTaintsAndTheGate(t *testing.T) {
	h, ann := withTeams(t)
	main, team := grants+protected, teamRule("training", training, "protected: true")
	h.Policy(main)
	writeTeam(h, ann, "ml", team)
	h.Gets("gpu-1", training, gpu)
	h.AwaitGate("gpu")
	h.AwaitText(harness.TeamHash(team), h.Status)
	says(h, "No problems found", "status")
	gate, versions := h.Kubectl("get", "validatingadmissionpolicy", names.Gate, "-ojsonpath={.metadata.generation}"), h.WatchNodes()
	isKept := func() {
		t.Helper()
		h.Run(0, "backfill")
		h.TryAgain(h.As("dev").SetTaints("gpu-1", gpu))
		require.Equal(t, gate, h.Kubectl("get", "validatingadmissionpolicy", names.Gate, "-ojsonpath={.metadata.generation}"))
		require.Len(t, versions.States("gpu-1"), 1)
	}

	h.StopServing()
	h.Kubectl("delete", "configmap", "-n=ml", names.PolicyConfigMap)
	h.Kubectl("delete", "controllerrevisions", "-l", names.Team)
	h.Kubectl("delete", "configmap", names.StatusConfigMap)
	h.Serve()
	says(h, `the stored policy of team "ml" is lost`, "status")
	isKept()
	require.ErrorContains(t, h.WriteUnconfirmed(harness.Header+protected), "stops protecting "+training)
	_, err := ann.WriteTeam("ml", "rules: []", "")
	require.ErrorContains(t, err, "stops protecting "+training)

	h.StopServing()
	saved := h.Kubectl("get", "configmap", names.PolicyConfigMap, "-ojsonpath={.data}")
	h.Kubectl("delete", "configmap", names.PolicyConfigMap)
	h.Kubectl("delete", "controllerrevisions", "--all")
	h.Serve()
	require.NotContains(t, statusSays(h, 1, "no policy is in force"), "import nodes")
	isKept()

	h.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: taintkeeper-policy, namespace: ` + names.Namespace + `}, data: ` + saved + `}`)
	h.Await(func() error { _, err := ann.WriteTeam("ml", team, ""); return err })
	harness.Eventually(h, []string{training, gpu}, func() []string { return h.DryRun(harness.Node("n", "pool=gpu")) })
	says(h, "No problems found", "status")
	require.Len(t, versions.States("gpu-1"), 1)
}

func TestARestoreOfEtcdBringsBackItsPolicyAndItsSecret(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Policy(protected)
	h.Register("n", "pool=gpu")
	restore, err := h.BackUpEtcd()
	h.Must(err)
	h.Await(h.Reached)

	old := h.Served(h.Replica.Webhook)
	h.Kubectl("delete", "secret", names.Secret)
	h.AwaitNewCertificate(old)
	h.Await(h.Reached)
	h.Policy("rules: []")
	h.Gets("n")

	h.Must(restore())
	start := time.Now()
	h.Await(h.Reached)
	t.Log("the webhooks were reached after", time.Since(start))
	harness.Eventually(h, []string{gpu}, func() []string { return h.DryRun(harness.Node("new", "pool=gpu")) })
	h.Denied(h.As("dev").SetTaints("n"))
}

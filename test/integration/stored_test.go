package integration

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func TestWhatBf1c19fStoredOpensWhole(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Kubectl("create", "namespace", "ml")
	stored := h.Read(filepath.Join(cluster.Root(), "internal", "common", "revisions", "testdata", "bf1c19f.yaml"))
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

package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func TestApplyShowsEveryMistakeOrAPreview(t *testing.T) {
	h := shared(t)
	h.Register("n", "pool=gpu")
	apply := func(policy string) (string, error) {
		manifest := h.Kubectl("create", "configmap", names.PolicyConfigMap, "--dry-run=client", "-oyaml", "--from-literal=p.yaml="+harness.Header+policy)
		_, warnings, err := cluster.Streams(h.KubectlCommand(manifest, "apply", "--dry-run=server", "-f-"))
		return warnings, err
	}
	_, err := apply(strings.Replace(plain, "NoSchedule", "NoSchedul", 1) + "  protect: true")
	require.ErrorContains(t, err, `p.yaml:6:12: taint "nvidia.com/gpu=true:NoSchedul": unknown effect "NoSchedul"; did you mean "NoSchedule"?`)
	require.ErrorContains(t, err, `p.yaml:7:3: unknown field "protect"; did you mean "protected"?`)

	h.Settle()
	out, err := apply(plain + "- {name: e, allNodes: true, taints: '" + evict + "', maxEvictingNodes: 0}")
	require.NoError(t, err)
	require.Contains(t, out, "Warning: 1 of 1 node will change: 1 taint added, 1 taint held")
	h.Has(h.Get("n"))
}

func TestTheLastGoodPolicyOutlivesABadOneAndARestart(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("n", "pool=gpu")
	h.AwaitText("policyHash:"+h.PolicyHash(), h.Status)

	// A status that is lost is written again from memory.
	h.Kubectl("delete", "configmap", names.StatusConfigMap)
	h.AwaitText("policyHash:"+h.PolicyHash(), h.Status)

	h.StopServing()
	_, err := h.WritePolicy(map[string]string{"policy.yaml": harness.Header + "rules:"})
	require.NoError(t, err)
	h.Serve()
	h.Has(h.Register("later", "pool=gpu"), gpu)
	h.AwaitText("rules has nothing under it", h.Status)
	require.EqualValues(t, 1, h.Metric("taintkeeper_policy_reload_errors_total"))
	out, _ := h.Run(1, "status")
	require.Contains(t, out, "policy.yaml:3:7")

	h.Kubectl("delete", "configmap", names.PolicyConfigMap)
	h.AwaitText("there is no ConfigMap", h.Status)
	h.Run(0, "backfill")
	h.Has(h.OK(h.As("ops", "ops").SetTaints("later")))
	h.Denied(h.As("dev").SetTaints("n"))
}

func TestALargePolicyIsInForceAndSaved(t *testing.T) {
	h := shared(t)
	var text strings.Builder
	text.WriteString("rules:\n")
	for i := 0; text.Len() < 1000<<10; i++ {
		fmt.Fprintf(&text, "- {name: rule-%d, nodeSelector: pool=p%[1]d, taints: ['example.com/p%[1]d:NoSchedule']} # %0100x\n", i, i*i*7919)
	}
	h.Policy(text.String())
	h.Has(h.Register("n", "pool=p5000"), "example.com/p5000:NoSchedule")
	h.AwaitText("policyHash:"+h.PolicyHash(), h.Status)
}

func TestObjectsStoredByVersion1Load(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Apply(h.Read(filepath.Join("testdata", "status-v1.yaml")))
	h.Apply(h.Read(filepath.Join(cluster.Root(), "certs", "testdata", "secret-v1.yaml")))
	keys := func() string {
		return h.Kubectl("get", "secret", names.Secret, `-ojsonpath={.data.seal\.key}`)
	}
	before := keys()
	h.Serve()
	h.Has(h.Register("n", "pool=gpu"), gpu)
	require.Equal(t, before, keys())
}

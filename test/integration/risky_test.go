package integration

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const good = harness.Header + protected

var typo = strings.Replace(good, "pool=gpu", "pool=gup", 1)

func TestARiskyEditNeedsConfirming(t *testing.T) {
	h := shared(t)
	h.Register("g", "pool=gpu")
	for i := range 3 {
		h.Register(fmt.Sprint("w", i), "pool=web")
	}
	h.Run(0, "apply", "--prune", "--yes", "-f", h.Write("policy.yaml", good))

	for want, text := range map[string]string{
		`rule "gpu" stops protecting`: typo,
		"3 of 4 running nodes":        good + "---\n" + harness.Header + web,
	} {
		err := h.WriteUnconfirmed(text)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, names.Confirm+`: "`+hashIn(h, "validate", h.Write("policy.yaml", text)))
	}
	require.Len(t, h.Records("", audit.PolicyDenied), 2)

	// Deleting the ConfigMap first is no way round.
	h.Kubectl("delete", "configmap", names.PolicyConfigMap)
	require.ErrorContains(t, h.WriteUnconfirmed(harness.Header+"rules: [] # emptied"), "needs confirming")
	renamed := strings.Replace(good, "name: gpu", "name: renamed", 1)
	require.NoError(t, h.WriteUnconfirmed(renamed))
	h.Settle()

	apply := []string{"apply", "--yes", "-f", h.Write("policy.yaml", typo)}
	hash := hashIn(h, "validate", h.Path("policy.yaml"))
	_, message := h.Run(1, apply...)
	require.Contains(t, message, "--confirm "+hash)
	h.Run(1, append(apply, "--confirm="+h.PolicyHash())...)
	h.Has(h.Get("g"), gpu)
	h.Run(0, append(apply, "--confirm="+hash)...)
	h.Has(h.Get("g"))
}

func TestARevertNeedsNoConfirming(t *testing.T) {
	h := shared(t)
	h.Register("g", "pool=gpu")
	before := harness.Header + web
	for _, text := range []string{before, good, before} {
		require.NoError(t, h.WriteUnconfirmed(text))
		h.Settle()
	}
	h.Has(h.Get("g"))
}

func TestARiskyEditStoredInAnOutageIsNotPutInForce(t *testing.T) {
	h := shared(t)
	h.Register("g", "pool=gpu")
	h.Must(h.WriteUnconfirmed(good))
	h.Settle()
	h.StopServing()
	h.Must(h.WriteUnconfirmed(typo))
	h.Serve()
	confirmation := names.Confirm + "=" + h.PolicyHash()
	says(h, confirmation, "status")
	h.Has(h.Register("later", "pool=gpu"), gpu)
	h.Run(0, "backfill")
	h.Denied(h.As("dev").SetTaints("g"))

	h.Kubectl("annotate", "configmap", names.PolicyConfigMap, confirmation)
	h.Gets("g")
}

func TestConfirmAbove(t *testing.T) {
	h := shared(t)
	for i := range 3 {
		h.Register(fmt.Sprint("w", i), "pool=web")
	}
	careful := good + "confirmAbove: 2\n"
	h.Run(0, "apply", "--prune", "--yes", "-f", h.Write("policy.yaml", careful))
	for want, text := range map[string]string{
		"changes taints on 3 running nodes, and confirmAbove allows 2": careful + "---\n" + harness.Header + strings.Replace(web, "NoSchedule", "PreferNoSchedule", 1),
		"raises confirmAbove from 2 to 100%":                           strings.Replace(careful, "Above: 2", "Above: 100%", 1),
		"drops confirmAbove":                                           good,
		"could not be fully previewed":                                 careful + "---\n" + harness.Header + "rules: [{name: s, source: {apiVersion: x/v1, kind: M, nodeNameFrom: n}, labels: {a: b}}]",
	} {
		require.ErrorContains(t, h.WriteUnconfirmed(text), want)
	}
}

func TestHelmCanConfirmAndUpgradeThroughAPauseAndAfterARollback(t *testing.T) {
	h := own(t)
	const rule = "policy.rules[0].name=r,policy.rules[0].allNodes=true,policy.rules[0].protected=true,policy.rules[0].taints="
	h.Must(h.Helm(rule + "a:NoSchedule"))
	h.Serve()
	h.Has(h.Register("n", ""), "a:NoSchedule")
	h.Run(0, "pause")

	err := h.Helm(rule + "b:NoSchedule")
	require.ErrorContains(t, err, "needs confirming")
	confirm := "--set-string=policyConfirm=" + regexp.MustCompile(`confirm: \\?"(\w+)`).FindStringSubmatch(err.Error())[1]
	h.Must(h.Helm(rule+"b:NoSchedule", confirm))
	harness.Eventually(h, []string{"b:NoSchedule"}, func() []string { return h.DryRun(harness.Node("new", "")) })
	h.Has(h.OK(h.As("dev").Label("n", "other", "edit")), "a:NoSchedule")
	statusSays(h, 0, "paused: no change spreads, with 1 node due")
	h.Run(0, "resume")
	h.Gets("n", "b:NoSchedule")

	// Helm 4 refuses to change a field that somebody else has written.
	h.Run(0, "rollback", "--yes")
	h.Has(h.Get("n"), "a:NoSchedule")
	h.Must(h.Helm(rule+"b:NoSchedule", confirm))
	h.Gets("n", "b:NoSchedule")

	h.Apply(`{apiVersion: v1, kind: List, items: [
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: default}},
{apiVersion: v1, kind: Pod, metadata: {name: db, namespace: default}, spec: {nodeName: "n", containers: [{name: c, image: x}]}},
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db, namespace: default}, spec: {minAvailable: 1, selector: {}}},
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: logs, namespace: default}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {tolerations: [{key: b, operator: Exists}], containers: [{name: c, image: x}]}}}}]}`)
	h.AwaitText("budget default/db allows 0, but NoExecute evicts 1 of its pods\nDaemonSet default/logs is shut out of 1 node by "+evict, func() string {
		warnings, _ := h.WritePolicy(map[string]string{"policy.yaml": harness.Header + "rules: [{name: e, allNodes: true, drain: false, taints: '" + evict + "'}]"})
		return warnings
	})
}

func TestAHashThatHasStayedInTheAnnotationConfirmsNothing(t *testing.T) {
	h, _ := withTeams(t)
	h.TeamPolicy("ml", "rules: []")
	for namespace, c := range map[string]struct{ key, empty, protects, taint string }{
		names.Namespace: {"policy.yaml", grants + "rules: []", grants + protected, gpu},
		"ml":            {"team.yaml", "rules: []", teamRule("r", training, "protected: true"), training},
	} {
		patch := func(part string, values map[string]any) error {
			text, err := json.Marshal(map[string]any{part: values})
			h.Must(err)
			_, err = h.Client.CoreV1().ConfigMaps(namespace).Patch(t.Context(), names.PolicyConfigMap, types.MergePatchType, text, metav1.PatchOptions{})
			return err
		}
		edit := func(text string) error {
			return patch("data", map[string]any{c.key: harness.Header + text, "probe.yaml": nil})
		}
		confirm := func(value string) {
			h.Must(patch("metadata", map[string]any{"annotations": map[string]string{names.Confirm: value}}))
		}
		inForce := func(text string) string {
			h.Must(edit(text))
			hash := policy.Hash(map[string][]byte{c.key: []byte(harness.Header + text)})
			harness.Eventually(h, true, func() bool {
				out, _, err := cluster.Streams(h.Command(h.Binary, "status"))
				return err == nil && strings.Contains(out, hash)
			})
			return hash
		}
		old := inForce(c.empty)
		confirm(old)
		inForce(c.protects)
		inForce(c.protects + "\n# A later edit.")
		h.Gets("gpu-1", c.taint)

		require.ErrorContains(t, edit(c.empty), old+","+old, namespace)
		confirm(old + "," + old)
		h.Must(edit(c.empty))
		h.Gets("gpu-1")
	}
}

func TestAMainEditIsJudgedWithTheTeamsRules(t *testing.T) {
	h, _ := withTeams(t)
	h.TeamPolicy("ml", teamRule("r", training, "protected: true"))
	h.Gets("gpu-1", training)
	err := h.WriteUnconfirmed(harness.Header + grants + "rules: [{name: m, allNodes: true, absent: ml.example.com/training, when: 'true', for: 1s}]")
	require.ErrorContains(t, err, `rule "ml/r" stops protecting `+training)
}

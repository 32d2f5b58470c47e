package integration

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func gapsOf(h harness.H, code int, since time.Time) []audit.Gap {
	out, _ := h.Run(code, "audit", "--gaps", "-o=json", "--as=viewer", "--since="+since.Format(time.RFC3339Nano))
	var found struct{ Gaps []audit.Gap }
	h.Must(json.Unmarshal([]byte(out), &found))
	return found.Gaps
}

func TestAViewerIsNeverToldWronglyThatAllIsWell(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=taintkeeper-viewer", "--user=viewer")
	h.Kubectl("create", "rolebinding", "viewer", "--role=taintkeeper-viewer", "--user=viewer")
	installed := time.Now()
	h.Serve()
	h.Policy(protected)
	h.Register("g", "pool=gpu")
	status := func() string {
		out, _ := h.Command(binary, "status", "--as=viewer").CombinedOutput()
		return string(out)
	}
	out, _ := h.Run(0, "status", "--as=viewer")
	require.Contains(t, out, "validating:  reached (by a replica's probe)")
	covered := time.Now()
	require.Empty(t, gapsOf(h, 0, covered))
	require.Contains(t, gapsOf(h, 1, installed)[0].Reason, "had not begun")

	// The replica runs and leads, but the API server calls another port.
	setPort := func(port int) {
		h.Kubectl("patch", "validatingwebhookconfiguration", names.App, "--type=json", "-p", fmt.Sprintf(`[{"op":"replace","path":"/webhooks/0/clientConfig/service/port","value":%d}]`, port))
	}
	cutOff := time.Now()
	setPort(cluster.FreePort())
	h.AwaitText("does not reach the validating webhook", status)
	require.NotContains(t, h.Kubectl("get", "lease", names.HeartbeatLease, "-oyaml"), h.WebhookPaths()["lock"])

	h.Kubectl("patch", "lease", names.App, "--type=merge", "-p", `{"spec":{"holderIdentity":"long-gone","leaseDurationSeconds":86400}}`)
	h.AwaitText("no replica is leader", status)
	h.Kubectl("delete", "lease", names.App)

	h.AwaitText("no replica ran, or", func() string { _, notices := h.Run(0, "audit", "--as=viewer"); return notices })
	setPort(h.WebhookPort)
	h.AwaitText("No problems found", status)
	gaps := gapsOf(h, 1, covered)
	require.Len(t, gaps, 1)
	require.WithinRange(t, gaps[0].To, cutOff.Add(20*time.Second), time.Now())
	require.Empty(t, gapsOf(h, 0, time.Now()))
}

func TestTheJournalKeepsWhoDidWhat(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("by-dev", "pool=gpu")
	h.Register("by-kubelet", "pool=gpu")
	h.Register("stripped", "managed=true", hand)
	since := "--since=" + time.Now().Format(time.RFC3339Nano)
	h.OK(h.As("dev").Label("by-dev", "pool", "web"))
	h.OK(h.Kubelet("by-kubelet").Label("by-kubelet", "pool", "web"))
	h.Run(1, "taint", "stripped", hand, "--for=1h")
	h.Policy(protected + "authoritative: {nodeSelector: managed=true}")
	h.Gets("stripped")
	h.Policy("paused: true\n" + protected)
	h.Policy(protected)

	for _, want := range []string{
		`relabelled +by-dev +dev +keep taint ` + gpu, `relabelled +by-kubelet +\(unknown\) +keep taint ` + gpu, `denied +stripped +admin .* already`,
		`backfilled +stripped .* remove taint ` + hand + ` \(authoritative\)`, `: paused`, `: resumed`,
	} {
		harness.Eventually(h, want, func() string {
			out, _ := h.Run(0, "audit", since)
			return map[bool]string{true: want, false: out}[regexp.MustCompile(want).MatchString(out)]
		})
	}
	h.Run(0, "history") // It waits for the history to catch up.
	out, _ := h.Run(0, "explain", "by-dev")
	require.Regexp(t, `(?s)on the node since \S+, when system:node:by-dev registered the node\n.* since edit \w+, by admin at.*after a relabel, by dev, since`, out)
}

func TestEveryDenialOfAWriteThatWentThroughIsStale(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("g", "pool=gpu")
	ops, dev := h.As("ops", "ops"), h.As("dev")
	for range 100 {
		h.OK(ops.SetTaints("g"))
		h.OK(dev.SetTaints("g", hand)) // The API server may first try this on a copy that still has the protected taint.
		h.OK(ops.SetTaints("g", gpu))
	}
	for _, r := range h.Records("g", audit.Denied) {
		require.True(t, r.Stale, "%+v", r)
	}
	h.Denied(dev.SetTaints("g"))
	records := h.Records("g", audit.Denied)
	require.False(t, records[len(records)-1].Stale)
}

func TestApplyFailsIfARuleIsFrozen(t *testing.T) {
	h := shared(t)
	h.Register("n", "")
	out, message := h.Run(1, "apply", "--yes", "-f", h.Write("policy.yaml", harness.Header+
		"rules: [{name: r, allNodes: true, when: \"node.metadata.labels.zone == 'a'\", taints: 'a:NoSchedule'}]"))
	require.Contains(t, message, "a rule is frozen on 1 node")
	require.Contains(t, out, h.Config.Host)
}

func TestTheJournalSaysWhenANodeWasWithoutAProtectedTaint(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Policy(protected)
	h.Register("n", "pool=gpu")
	told := func(want string) {
		harness.Eventually(h, want, func() string {
			out, _ := h.Run(0, "audit", "--taint=nvidia.com/gpu")
			return map[bool]string{true: want, false: out}[regexp.MustCompile(want).MatchString(out)]
		})
	}
	h.Policy("rules: []")
	h.Gets("n")
	h.Policy(protected)
	told(`backfilled +n .* remove taint ` + gpu + `.*\n.*backfilled +n .* add taint ` + gpu)

	h.Kubectl("delete", "validatingwebhookconfiguration,mutatingwebhookconfiguration", names.App)
	h.Await(func() error { _, err := h.As("dev").SetTaints("n"); return err })
	told(`lost +n .* remove taint ` + gpu)
}

func TestAnOutageIsOneProblemAndExplainNamesTheGate(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.WithoutBirthPolicy()
	h.Serve()
	h.Policy(protected)
	h.GoDown()
	h.Join(harness.Node("n", "pool=gpu"))
	out, _ := h.Run(1, "status")
	require.Equal(t, 1, strings.Count(out, "problem:"), out)
	require.Regexp(t, `(?s)problem: taintkeeper is down.*the gate keeps 1 node closed`, out)
	says(h, `gated: rule "gpu" has the gate keep the node closed`, "explain", "n")
}

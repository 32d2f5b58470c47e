package integration

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cli/explain"
	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func nodesIn(h harness.H, args ...string) map[string]explain.Row {
	out, _ := h.Run(0, append([]string{"nodes", "-o=json"}, args...)...)
	var list explain.List
	h.Must(json.Unmarshal([]byte(out), &list))
	rows := map[string]explain.Row{}
	for _, row := range list.Nodes {
		rows[row.Name] = row
	}
	return rows
}

func TestTimedTaintsAndReleases(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("g", "pool=gpu")
	h.Register("w", "")
	dev, ops := []string{"--as=dev", "--as-group=system:masters"}, []string{"--as=ann", "--as-group=ops", "--as-group=system:masters"}
	release, add := []string{"release", "g", "nvidia.com/gpu", "--reason=INC-1"}, []string{"taint", "w", hand, "--reason=\"bad\"\n\x1b[2JDIMM"}

	_, message := h.Run(1, slices.Concat(release, dev, []string{"--for=1h"})...)
	require.Contains(t, message, "may not remove")
	h.AwaitRecords("g", audit.Denied, 1)
	h.StopServing()
	before := versions(h)
	for _, command := range [][]string{release, add} {
		_, message := h.Run(1, slices.Concat(command, ops, []string{"--for=1h"})...)
		require.Contains(t, message, "nothing was changed")
	}
	require.Equal(t, before, versions(h))

	h.Serve("--backfill=false")
	h.Run(0, slices.Concat(release, ops, []string{"--for=1d"})...)
	h.Run(0, slices.Concat(add, dev, []string{"--for=1s"})...)
	require.Equal(t, []string{"ann", "INC-1"}, []string{nodesIn(h, "--state=released")["g"].Details[0].By, nodesIn(h)["g"].Details[0].Reason})
	require.Equal(t, []string{"w"}, slices.Collect(maps.Keys(nodesIn(h, "--state=timed"))))
	out, _ := h.Run(0, "explain", "node/w")
	require.Contains(t, out, `"bad"\n\x1b[2JDIMM`)
	out, _ = h.Run(0, "__complete", "release", "w", "")
	require.Contains(t, out, hand)

	h.Serve()
	h.Gets("w")
	require.Equal(t, "dev", h.AwaitRecords("w", audit.Allowed, 1)[0].User)
	h.AwaitRecords("w", audit.Ended, 1)
	h.Has(h.Get("g"))
}

func TestExplainingAPodAndFindingOnesThatDoNotBelong(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	text := protected + "  description: For model training\n  toleratedBy: {namespaces: ml}\n"
	h.AddPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "greedy"}, Spec: harness.PodSpec("g", everything)})
	h.Policy(text)
	h.Register("g", "pool=gpu")
	h.Register("w", "")
	trainer := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "trainer"}, Spec: harness.PodSpec("")}
	trainer.Spec.NodeSelector = map[string]string{"pool": "gpu"}
	h.AddPod(trainer)
	h.AddPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pinned"}, Spec: harness.PodSpec("g")})

	out, _ := h.Run(0, "explain", "pod/default/trainer")
	require.Contains(t, out, `rule "gpu" (For model training)
  `+gpu+`  on 1 node: g
    needs the toleration {key: "nvidia.com/gpu", operator: Equal, value: "true", effect: NoSchedule}
    but in its namespace a pod may not tolerate`)
	file := h.Write("p.yaml", harness.Header+text)
	offline, _ := h.Run(0, "explain", "pod/default/trainer", "-f", file, "--nodes", h.Write("all.json", h.Kubectl("get", "nodes,pods", "-A", "-ojson")))
	require.Equal(t, out, offline)
	require.Equal(t, []string{"default/pinned"}, nodesIn(h)["g"].Intolerant)
	says(h, "Workloads whose next pods would be refused:\n  default Pod/greedy: greedy\n", "plan", "-f", file)
}

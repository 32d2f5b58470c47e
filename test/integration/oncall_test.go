package integration

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/explain"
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
	h.Run(0, slices.Concat(add, dev, []string{"--for=1h"})...)
	require.Equal(t, []string{"ann", "INC-1"}, []string{nodesIn(h, "--state=released")["g"].Details[0].By, nodesIn(h)["g"].Details[0].Reason})
	require.Equal(t, []string{"w"}, slices.Collect(maps.Keys(nodesIn(h, "--state=timed"))))
	out, _ := h.Run(0, "explain", "node/w")
	require.Contains(t, out, `"bad"\n\x1b[2JDIMM`)
	out, _ = h.Run(0, "__complete", "release", "w", "")
	require.Contains(t, out, hand)

	h.Run(0, slices.Concat(add, dev, []string{"--for=1s"})...)
	h.Serve()
	h.Gets("w")
	require.Equal(t, "dev", h.AwaitRecords("w", audit.Allowed, 2)[0].User) // One gave it an hour, and one a second.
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
    but toleratedBy would refuse that: a pod may not tolerate`)
	for _, args := range [][]string{{"pod/trainer"}, {"pod", "trainer", "-n=default"}, {"pod/default/trainer", "-n=default"}} {
		same, messages := h.Run(0, append([]string{"explain"}, args...)...)
		require.Equal(t, out, same+messages, args)
	}
	file := h.Write("p.yaml", harness.Header+text)
	offline, _ := h.Run(0, "explain", "pod/default/trainer", "-f", file, "--nodes", h.Write("all.json", h.Kubectl("get", "nodes,pods", "-A", "-ojson")))
	require.Equal(t, out, offline)
	require.Equal(t, []string{"default/pinned"}, nodesIn(h)["g"].Intolerant)
	says(h, "Workloads whose next pods would be refused:\n  default Pod/greedy: greedy\n", "plan", "-f", file)
}

func TestTaintingARackByHand(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Policy(protected)
	for _, name := range []string{"a", "b"} {
		h.Register(name, "rack=r1")
		h.Ready(h.AddPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "till"}}, Spec: harness.PodSpec(name)}), time.Now())
	}
	h.Register("g", "rack=r1,pool=gpu")
	h.Register("other", "")
	h.Budget("till", "till", 1)
	tainted := func(key string) string { out, _ := h.Run(0, "nodes", "--taint", key, "-o=name"); return out }

	out, _ := h.Run(0, "taint", "-l", "rack=r1", hand, "--for=1h", "--dry-run")
	require.Regexp(t, `^(Node \w would have `+hand+` until \S+\n){3}$`, out)
	require.Empty(t, tainted(hand))
	h.Run(0, "taint", "-l", "rack=r1", hand, "--reason=power")
	require.Equal(t, "node/a\nnode/b\nnode/g\n", tainted(hand))
	h.Run(0, "taint", "node/a", hand, "--for=1s")
	h.Gets("a")
	require.Equal(t, []any{[]string{}, "power"}, []any{nodesIn(h)["b"].States, nodesIn(h)["b"].Details[0].Reason})

	_, message := h.Run(1, "taint", "-l", "rack=r1", evict)
	require.Contains(t, message, "budget default/till allows 1, but NoExecute evicts 2")
	require.Empty(t, tainted("example.com/evict"))
	h.Run(0, "taint", "a", evict, "--dry-run")
	h.Run(0, "taint", "-l", "rack=r1", evict, "--force")

	release := []string{"release", "-l", "rack=r1", "nvidia.com/gpu", "--as=ann", "--as-group=ops", "--as-group=system:masters"}
	out, _ = h.Run(0, release...)
	require.Equal(t, "Node g is released from nvidia.com/gpu:NoSchedule until somebody puts it back.\n", out)
	h.Run(1, "release", "g", "nvidia.com/gpu", "--for=1h")
	h.Run(0, append(release, "--for=1s")...)
	h.Gets("g", gpu, hand, evict)
}

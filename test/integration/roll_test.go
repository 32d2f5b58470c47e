package integration

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const rolling = "evictionInterval: 10ms\nrules: [{name: firmware, nodeSelector: 'rack=r1,firmware!=new', taints: '" + evict + "', maxUnavailable: 3, minReady: 0s}]"

func drainedIn(h harness.H) []string {
	out, _ := h.Run(0, "nodes", "--state=drained", "-o=name")
	return strings.Fields(strings.ReplaceAll(out, "node/", ""))
}

func TestARollDrainsItsNodesAndWaitsForPeople(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		h.RegisterReady(name, "rack=r1")
	}
	h.AddPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "till"}, Spec: harness.PodSpec("a")})
	file := h.Write("policy.yaml", harness.Header+rolling)
	says(h, "  now: a, b, c\n  queued, in this order: d, e\n", "plan", "-f", file)
	h.Policy(rolling)

	harness.Eventually(h, true, func() bool { return h.Terminating("till") })
	harness.Eventually(h, []string{"b", "c"}, func() []string { return drainedIn(h) })
	h.Kubectl("delete", "pod", "till", "--namespace=default", "--grace-period=0", "--force")
	harness.Eventually(h, []string{"a", "b", "c"}, func() []string { return drainedIn(h) })
	out, _ := h.Run(0, "apply", "-f", file, "--yes")
	require.Contains(t, out, "3 in progress and 2 queued")

	h.OK(h.As("job").Label("b", "firmware", "new"))
	harness.Eventually(h, []string{"a", "c", "d"}, func() []string { return drainedIn(h) })
	require.Empty(t, harness.LedgerOf(h.Get("b")))
	h.AwaitText(`"done": 1`, h.Status)
	h.Serve()
	says(h, `rule "firmware" rolls 3 at a time: 1 done, 3 in progress (3 drained), 1 queued`, "status")
	harness.Eventually(h, 1.0, func() float64 { return h.Metric(`taintkeeper_nodes\{state="queued`) })
}

func TestARollCountsWhatIsReallyUnavailable(t *testing.T) {
	h := shared(t)
	for _, name := range []string{"a", "b", "c"} {
		h.RegisterReady(name, "rack=r1")
	}
	h.ReportReady("c", corev1.ConditionUnknown)
	h.Ready(h.AddPod(appPod("db", "a", everything)), time.Now())
	h.Budget("db", "db", 0)
	t.Cleanup(func() { h.Kubectl("delete", "pod/db", "pdb/db", "--namespace=default", "--grace-period=0", "--force") })
	text := strings.NewReplacer("maxUnavailable: 3", "maxUnavailable: 1", "0s}", "1h}").Replace(rolling)
	versions := h.WatchNodes()
	h.Policy(text)
	h.Has(h.RegisterReady("new", "rack=r1"))

	// The node that is down comes first, and can be passed over.
	h.Gets("c", evict)
	says(h, "0 done, 1 in progress (1 drained), 3 queued", "status")
	h.Run(0, "release", "c", "example.com/evict")
	h.Gets("a", evict)
	says(h, "budget db allows no disruption (pod default/db)", "nodes", "--state=draining")
	require.Empty(t, drainedIn(h))
	h.Budget("db", "db", 1)
	says(h, "these pods stay: default/db", "nodes", "-o=wide", "--state=drained")

	// This one is labelled while it still shows Ready. Neither an edit nor a moment of being Ready gives its place away.
	h.Has(h.OK(h.As("job").Label("a", "firmware", "new")))
	h.ReportReady("a", corev1.ConditionUnknown)
	says(h, "the node is not Ready, which holds up the roll", "nodes", "--state=waiting")
	h.Policy(strings.NewReplacer("name: firmware", "name: bios", "rack=r1,", "rack in (r1,r2),").Replace(text))
	h.Settle()
	says(h, `"bios" rolls 1 at a time: 0 done, 1 in progress (0 drained), 2 queued, 1 skipped`, "status")
	for _, version := range versions.All("b") {
		h.Has(version)
	}
	h.Run(0, "release", "a", "example.com/evict", "--reason=broken")
	h.Gets("b", evict)
	says(h, "has skipped the node", "nodes", "-o=wide", "--state=released")
	says(h, "0 done, 1 in progress (1 drained), 1 queued, 2 skipped", "status")
}

func TestAPodWhoseEvictionIsRefusedIsNotLeftToTheTaint(t *testing.T) {
	h := shared(t)
	h.RegisterReady("n", "pool=old")
	h.RegisterReady("other", "")
	h.Ready(h.AddPod(appPod("vm", "n")), time.Now())
	h.Apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: mover}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}]},
  validations: [{expression: "request.name != 'vm'", message: it is being moved}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: mover}, spec: {policyName: mover, validationActions: [Deny]}}`)
	t.Cleanup(func() { h.Kubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "mover") })
	h.AwaitText("it is being moved", func() string {
		return fmt.Sprint(h.Client.CoreV1().Pods("default").EvictV1(t.Context(), &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "vm"}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		}))
	})

	// The held rule gives the NoSchedule that the drain needs.
	h.Policy("evictionInterval: 10ms\nrules:\n- {name: retire, nodeSelector: pool=old, taints: '" + evict + "'}\n" +
		"- {name: storm, allNodes: true, maxNodes: 1, taints: '" + fence + "'}")
	says(h, `is draining the node; pods "vm" is forbidden`, "nodes", "--state=draining", "-o=wide")
	h.Has(h.Get("n"), fence)
	h.Has(h.Get("other"))
	require.False(t, h.Terminating("vm"))
	h.Kubectl("delete", "pod", "vm", "--namespace=default", "--grace-period=0", "--force")
	h.Gets("n", evict, fence)
}

// The Jobs take the nodes from both ends, so that each would fill every place if it went by its own count alone.
func TestNoStoredVersionExceedsARollsLimitBesideJobs(t *testing.T) {
	const nodes = 24
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	for i := range nodes {
		h.RegisterReady(fmt.Sprintf("n%02d", i), fmt.Sprint("rack=r1,third=", i*3/nodes))
	}
	running, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	_, changes := harness.Watch[*corev1.Node](running, h, h.Client.CoreV1().Nodes())
	h.Policy(strings.Replace(rolling, evict, hand, 1))

	var jobs sync.WaitGroup
	defer jobs.Wait()
	defer stop()
	for _, selector := range []string{"third=1", "third=2"} {
		jobs.Go(func() {
			for running.Err() == nil {
				_ = h.Command(binary, "backfill", "-l", selector).Run()
			}
		})
	}
	closed, done, most := sets.New[string](), sets.New[string](), 0
	for _, node := range changes {
		switch tainted := len(harness.TaintsOf(node)) > 0; {
		case tainted:
			closed.Insert(node.Name)
		case closed.Has(node.Name):
			closed.Delete(node.Name)
			done.Insert(node.Name)
		}
		most = max(most, closed.Len())
		if done.Len() == nodes {
			break
		}
		if closed.Len() == min(3, nodes-done.Len()) { // All finish at once, so that the processes race for their places.
			for name := range closed {
				h.OK(h.As("job").Label(name, "firmware", "new"))
			}
		}
	}
	require.Equal(t, nodes, done.Len(), "the roll has stopped, with %v closed", sets.List(closed))
	require.Equal(t, 3, most)
}

func TestAbsentOnARealAPIServer(t *testing.T) {
	h := shared(t)
	h.Register("old", "pool=batch", hand)
	h.Register("doomed", "pool=batch", evict)
	h.Settle()
	const text = "rules: [{name: clean, nodeSelector: pool=batch, absent: 'example.com/*'}]"
	require.ErrorContains(t, h.WriteUnconfirmed(harness.Header+text), "it makes absent remove taints from 2 nodes")
	h.Policy(text)
	h.Has(h.Register("new", "pool=batch", hand))
	h.Gets("old")
	h.Gets("doomed")

	// A controller that tries again sees no change to react to. The API server may first sort managedFields anew, by their times.
	vendor := h.As("vendor")
	harness.Eventually(h, true, func() bool {
		before := h.Get("old")
		after := h.OK(vendor.SetTaints("old", hand))
		h.Has(after)
		require.Equal(t, before.Annotations, after.Annotations)
		return after.ResourceVersion == before.ResourceVersion
	})
	require.Contains(t, vendor.Warnings(), `rule "clean" keeps it off`)
	h.AwaitText("remove taint "+hand, func() string { out, _ := h.Run(0, "audit", "--user=vendor"); return out })

	h.Policy("rules: []")
	h.Gets("old", hand)
	h.Gets("new", hand)
	h.Gets("doomed", evict)
}

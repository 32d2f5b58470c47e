package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// generated lists the admission policies that the replicas have written, with a field of each.
func generated(h harness.H, field string) []string {
	kinds := "validatingadmissionpolicies"
	if cluster.HasBirthPolicy() {
		kinds += ",mutatingadmissionpolicies"
	}
	return strings.Fields(h.Kubectl("get", kinds, "--selector=!app.kubernetes.io/name", "-ojsonpath={.items[*]."+field+"}"))
}

// awaitGenerated takes the birth policy last, and leaves it out where Kubernetes has none.
func awaitGenerated(h harness.H, want ...string) {
	h.T.Helper()
	text := strings.Join(want, " ")
	if !cluster.HasBirthPolicy() {
		text = strings.TrimSpace(strings.TrimSuffix(text, names.Birth))
	}
	harness.Eventually(h, text, func() string { return strings.Join(generated(h, "metadata.name"), " ") })
}

func TestAdmissionPoliciesExistOnlyWhileTheyHaveSomethingToSay(t *testing.T) {
	needs(t, "kube-controller-manager")
	const restricted = protected + "  toleratedBy: {namespaces: ml}\n"
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Policy(protected)
	awaitGenerated(h, names.Gate, names.Birth)
	h.Policy(restricted)
	all := []string{names.TolerationPolicy, names.Gate, names.TolerationWarnings, names.Birth}
	awaitGenerated(h, all...)

	// A replica finds nothing to write in what another has written.
	h.GoDown()
	versions := generated(h, "metadata.resourceVersion")
	h.Serve()
	statusSays(h, 0, "enforced")
	require.Equal(t, versions, generated(h, "metadata.resourceVersion"))

	h.Kubectl("patch", "validatingadmissionpolicy", names.Gate, "--type=json", "-p", `[{"op":"add","path":"/spec/matchConditions/-","value":{"name":"never","expression":"false"}}]`)
	harness.Eventually(h, false, func() bool {
		return strings.Contains(h.Kubectl("get", "validatingadmissionpolicy", names.Gate, "-oyaml"), "name: never")
	})
	h.Kubectl("delete", "validatingadmissionpolicy", names.TolerationPolicy, "--wait=false")
	awaitGenerated(h, all...)

	h.Must(h.Helm("gate.enabled=false", "birthPolicy.enabled=false"))
	awaitGenerated(h, names.TolerationPolicy, names.TolerationWarnings)
	require.NotContains(t, statusSays(h, 0), "Gate:")
	h.Must(h.Helm())
	_, err := h.WritePolicy(map[string]string{"policy.yaml": harness.Header + "rules: []"})
	h.Must(err)
	awaitGenerated(h)

	h.Policy(restricted)
	awaitGenerated(h, all...)
	h.StopServing()
	h.Kubectl("delete", "validatingadmissionpolicy", names.Gate)
	statusSays(h, 1, "out of date", "the gate has not been written")
	_, err = h.Component("kube-controller-manager", "--controllers=garbage-collector-controller")
	h.Must(err)
	helm, err := cluster.Tool("helm")
	h.Must(err)
	_, err = cluster.Output(h.Command(helm, "uninstall", names.App, "--namespace="+names.Namespace))
	h.Must(err)
	awaitGenerated(h)
	require.Empty(t, h.Kubectl("get", "validatingadmissionpolicies,validatingadmissionpolicybindings", "-ojsonpath={.items[*].metadata.name}"))
}

func TestTheGateFollowsAnEditWithNoLeaderAndPastAStaleReplica(t *testing.T) {
	f := &fleet{H: own(t)}
	f.Must(f.Helm())
	f.Apply(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: taintkeeper, namespace: taintkeeper-system},
  spec: {holderIdentity: gone, leaseDurationSeconds: 3600, renewTime: "2100-01-01T00:00:00.000000Z"}}`)
	f.service = newService(t, f.WebhookPort)
	f.start(0)
	f.start(1)
	f.Await(f.Reached)
	write := func(text string) {
		_, err := f.WritePolicy(map[string]string{"policy.yaml": harness.Header + text})
		f.Must(err)
	}
	write(protected)
	f.AwaitGate("pool=gpu")
	generation := func() string {
		return f.Kubectl("get", "validatingadmissionpolicy", names.Gate, "-ojsonpath={.metadata.generation}")
	}
	require.Equal(t, "1", generation())

	// The stale replica sees the new gate, and takes it for a wrong one.
	resume := f.replicas[0].api.holdPolicies()
	write(protected + "- {name: web, nodeSelector: pool=web, taints: 'web:NoSchedule'}")
	f.AwaitGate("pool=web")
	harness.Eventually(f.H, true, func() bool {
		page, _ := cluster.Get("http://" + f.replicas[0].Metrics + "/metrics")
		return harness.Sum(page, "taintkeeper_policy_staleness_seconds") > 7
	})
	resume()
	require.Equal(t, "2", generation())
	require.Equal(t, "gone", f.Kubectl("get", "lease", names.App, "-ojsonpath={.spec.holderIdentity}"))
}

package integration

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// forgeDenial posts a review to the replica, as any pod could, and returns the status of the answer.
func forgeDenial(h harness.H, path string) int {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	node := `{"metadata":{"name":"forged","labels":{"pool":"gpu"}},"spec":{"taints":%s}}`
	review := fmt.Sprintf(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","operation":"UPDATE","name":"forged",
		"kind":{"version":"v1","kind":"Node"},"userInfo":{"username":"victim"},"oldObject":`+node+`,"object":`+node+`}}`, harness.TaintsJSON(gpu), "[]")
	answer, err := client.Post("https://"+h.Replica.Webhook+path, "application/json", strings.NewReader(review))
	h.Must(err)
	defer answer.Body.Close()
	return answer.StatusCode
}

func TestOnlyTheAPIServerIsAnswered(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("n", "pool=gpu")
	before := h.WebhookPaths()
	_, lockSecret, _ := strings.Cut(before["lock"], "/lock/")
	for _, path := range []string{"/", "/validate-node", "/validate", "/validate/", "/validate/" + lockSecret, before["validate"] + "0"} {
		require.NotEqual(t, http.StatusOK, forgeDenial(h, path), path)
	}
	require.Empty(t, h.Records("forged", audit.Denied))
	require.Equal(t, http.StatusOK, forgeDenial(h, before["lock"]))
	h.AwaitRecords("forged", audit.Denied, 1)
}

func TestTheSecretPathsAreReplacedAfterARestartWithAnOverlap(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("n", "pool=gpu")
	h.StopServing()
	before := h.WebhookPaths()
	_, err := h.As("dev").SetTaints("n")
	require.ErrorContains(t, err, before["lock"], "an outage gives the lock's path away")
	h.Serve()
	for entry, path := range h.WebhookPaths() {
		require.NotEqual(t, before[entry], path)
	}
	require.Equal(t, http.StatusOK, forgeDenial(h, before["lock"]), "an API server that is behind still calls it")
	for _, entry := range []string{"create", "update", "lock", "validate", "policy", "team"} {
		harness.Eventually(h, http.StatusNotFound, func() int { return forgeDenial(h, before[entry]) })
	}
	h.Denied(h.As("dev").SetTaints("n"))
}

func TestTheSecretPathsAreReplacedAfterAnOutageThatNoRestartEnds(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Policy(protected)
	h.Register("n", "pool=gpu")
	heartbeat := func() string { return h.Kubectl("get", "lease", names.HeartbeatLease, "--ignore-not-found", "-oyaml") }
	h.AwaitText(`"result":"reached"`, heartbeat)
	lead := func(port int) {
		h.Kubectl("patch", "mutatingwebhookconfiguration", names.App, "--type=json", "-p",
			fmt.Sprintf(`[{"op":"replace","path":"/webhooks/1/clientConfig/service/port","value":%d}]`, port))
	}
	lead(cluster.FreePort())
	h.AwaitText(`"result":"failed"`, heartbeat)
	logged := h.WebhookPaths()["update"]
	require.Contains(t, h.Read(h.Path("kube-apiserver.log")), logged)
	lead(h.WebhookPort)
	harness.Eventually(h, false, func() bool { return h.WebhookPaths()["update"] == logged })
}

func TestAHelmUpgradeLeavesTheSecretPathsAndTheGateAlone(t *testing.T) {
	t.Parallel()
	// Helm 3 always applies on the client's side.
	for _, how := range []string{"--server-side=true", "--server-side=false"} {
		h := harness.Own(t, binary)
		h.Must(h.Helm(how))
		h.Serve()
		h.Policy(protected)
		h.GoDown()
		before := h.WebhookPaths()
		require.Len(t, before, 6)
		h.Must(h.Helm(how, "lock.exemptGroups={rescue}", "webhook.labels.a=b", "gate.timeout=1m"))
		require.Equal(t, before, h.WebhookPaths())
		h.Must(h.Helm("--server-side=false", "--force-replace"))
		h.WithoutBirthPolicy()
		h.Join(harness.Node("n", "pool=gpu"))
		require.True(t, h.Held("n"), "the gate outlasts a forced upgrade in an outage")
	}
}

func TestTheServiceAccountCannotWidenItsWebhooks(t *testing.T) {
	h := shared(t)
	patch := func(kind, operation string) error {
		_, err := h.Cluster.Kubectl("", "--kubeconfig", h.OwnKubeconfig, "patch", kind+"webhookconfiguration", names.App, "--dry-run=server", "--type=json", "-p", "["+operation+"]")
		return err
	}
	for _, kind := range []string{"mutating", "validating"} {
		require.NoError(t, patch(kind, `{"op":"replace","path":"/webhooks/0/clientConfig/service/path","value":"/other"}`))
		require.NoError(t, patch(kind, `{"op":"remove","path":"/webhooks/1/clientConfig/caBundle"}`))
		for _, operation := range []string{
			`{"op":"add","path":"/webhooks/0/rules/0/resources/-","value":"secrets"}`,
			`{"op":"replace","path":"/webhooks/0/clientConfig/service/name","value":"other"}`,
			`{"op":"replace","path":"/webhooks/0/clientConfig","value":{"url":"https://127.0.0.1:1/"}}`,
			`{"op":"remove","path":"/webhooks/1/matchConditions"}`,
			`{"op":"add","path":"/webhooks/0/objectSelector","value":{"matchLabels":{"a":"b"}}}`,
			`{"op":"remove","path":"/webhooks/0"}`,
			`{"op":"add","path":"/metadata/annotations","value":{"cert-manager.io/inject-ca-from-secret":"a/b"}}`,
		} {
			require.ErrorContains(t, patch(kind, operation), "may change only the caBundle and the paths", operation)
		}
	}
}

func TestTheServiceAccountCannotWidenItsAdmissionPolicies(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	apply := func(kind, name, spec string) error {
		_, err := h.Cluster.Kubectl(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sAdmissionPolicy, metadata: {name: %s}, spec: {%s,
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets, nodes], operations: [CREATE, UPDATE]}]}}}`, kind, name, spec),
			"--kubeconfig", h.OwnKubeconfig, "apply", "--server-side", "--validate=false", "-f-")
		return err
	}
	const refuse = `validations: [{expression: "false"}]`
	require.ErrorContains(t, apply("Validating", "other", refuse), "forbidden")
	h.Must(apply("Validating", names.Gate, refuse))
	h.Join(harness.Node("n", ""))
	h.AwaitHeld("n")
	if cluster.HasBirthPolicy() {
		const annotate = `reinvocationPolicy: Never, mutations: [{patchType: JSONPatch,
  jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/annotations', value: {'seen': 'yes'}}]"}}]`
		require.ErrorContains(t, apply("Mutating", "other", annotate), "forbidden")
		h.Must(apply("Mutating", names.Birth, annotate))
		h.AwaitText("seen", func() string {
			return h.Kubectl("create", "--dry-run=server", "-oyaml", "-f", filepath.Join(cluster.Root(), "examples/tutorial/nodes.yaml"))
		})
	}
	require.NotContains(t, h.Kubectl("create", "secret", "generic", "s", "-oyaml"), "seen", "the bindings keep both to Nodes")
}

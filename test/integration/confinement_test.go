package integration

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/audit"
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

	h.StopServing()
	_, err := h.As("dev").SetTaints("n")
	require.ErrorContains(t, err, before["lock"], "an outage gives the lock's path away")
	h.Serve()
	require.NotEqual(t, http.StatusOK, forgeDenial(h, before["lock"]))
	h.Denied(h.As("dev").SetTaints("n"))
}

func TestAHelmUpgradeLeavesTheSecretPathsAndTheGateAlone(t *testing.T) {
	t.Parallel()
	// Helm 3 always applies on the client's side.
	for _, how := range []string{"--server-side=true", "--server-side=false"} {
		h := harness.Own(t, binary)
		h.Must(h.Helm(how))
		h.Serve()
		h.Policy(protected)
		h.AwaitGate("gpu")
		h.StopServing()
		before := h.WebhookPaths()
		require.Len(t, before, 6)
		h.Must(h.Helm(how, "lock.exemptGroups={rescue}", "webhook.labels.a=b", "gate.timeout=1m"))
		require.Equal(t, before, h.WebhookPaths())
		h.AwaitGate("gpu")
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

package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func TestReplicasThatStartTogetherShareOneSecret(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	var replicas []*cluster.Replica
	for _, port := range []int{h.WebhookPort, cluster.FreePort(), cluster.FreePort()} {
		r, err := h.Launch(binary, port)
		require.NoError(t, err)
		replicas = append(replicas, r)
	}
	for _, r := range replicas {
		h.Await(r.Ready)
	}
	h.Await(h.Reached)
	for _, r := range replicas {
		require.True(t, h.Served(replicas[0].Webhook).Equal(h.Served(r.Webhook)))
	}
	require.Equal(t, "secret/"+names.Secret, h.Kubectl("get", "secrets", "-oname"))
	// With no policy ever seen, nothing is changed.
	require.Empty(t, harness.LedgerOf(h.Register("n", "pool=gpu")))
	h.Run(0, "status")
}

func TestRenewingTheLeafUnderLoadFailsNoCall(t *testing.T) {
	h := shared(t, "--certificate-validity=9s")
	h.Policy(protected)
	h.UnderLoad(func() {
		// The leaf from before was made to last a month.
		h.Kubectl("patch", "secret", names.Secret, "-p", `{"data":{"tls.crt":null}}`)
		for range 3 {
			h.AwaitNewCertificate(h.Served(h.Replica.Webhook))
		}
	})
}

func TestALostOrCorruptSecretHealsUnderLoad(t *testing.T) {
	h := shared(t)
	h.Policy(protected)
	h.Register("old", "pool=gpu")
	bundle := func() string {
		return h.Kubectl("get", "validatingwebhookconfiguration", names.App, "-ogo-template={{(index .webhooks 0).clientConfig.caBundle | base64decode}}")
	}
	h.UnderLoad(func() {
		for _, damage := range [][]string{
			{"delete", "secret", names.Secret},
			{"patch", "secret", names.Secret, "-p", `{"stringData":{"ca.key":"x","tls.crt":"x","seal.key":"` + strings.Repeat("k", 32) + `"}}`},
		} {
			served, trusted := h.Served(h.Replica.Webhook), bundle()
			h.Kubectl(damage...)
			h.AwaitNewCertificate(served)
			require.NotEqual(t, served.Issuer, h.Served(h.Replica.Webhook).Issuer)
			require.Contains(t, bundle(), trusted, "the old CA overlaps the new")
		}
	})
	h.Denied(h.As("dev").SetTaints("old"))
	h.Has(h.OK(h.As("ops", "ops").SetTaints("old")))

	trusted := bundle()
	h.Kubectl("patch", "validatingwebhookconfiguration", names.App, "--type=json", "-p", `[{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]`)
	harness.Eventually(h, true, func() bool {
		return h.Kubectl("get", "validatingwebhookconfiguration", names.App, "-ojsonpath={.webhooks[0].clientConfig.caBundle}") != ""
	})
	require.Equal(t, trusted, bundle())
	h.Await(h.Reached)
}

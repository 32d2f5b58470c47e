package harness

import (
	"crypto/tls"
	"crypto/x509"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// Served returns the certificate at an address. It checks it as the API server
// would on a new connection, which one that is kept open would never show.
func (h H) Served(address string) *x509.Certificate {
	h.T.Helper()
	hooks, err := h.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(h.T.Context(), names.App, metav1.GetOptions{})
	h.Must(err)
	roots, err := cert.NewPoolFromBytes(hooks.Webhooks[0].ClientConfig.CABundle)
	h.Must(err)
	connection, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots, ServerName: names.App + "." + names.Namespace + ".svc"})
	h.Must(err)
	defer connection.Close()
	return connection.ConnectionState().PeerCertificates[0]
}

// AwaitNewCertificate waits until the replica no longer serves the old one.
func (h H) AwaitNewCertificate(old *x509.Certificate) {
	h.T.Helper()
	Eventually(h, false, func() bool { return h.Served(h.Replica.Webhook).Equal(old) })
}

// WebhookPaths returns the secret path of each webhook entry that has one, by the first word of the entry's name.
func (h H) WebhookPaths() map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(h.Kubectl("get", "mutatingwebhookconfiguration,validatingwebhookconfiguration", names.App,
		`-ojsonpath={range .items[*].webhooks[*]}{.name} {.clientConfig.service.path}{"\n"}{end}`)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			paths[strings.TrimSuffix(fields[0], ".taintkeeper.io")] = fields[1]
		}
	}
	return paths
}

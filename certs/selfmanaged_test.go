package certs

import (
	"crypto/x509"
	"maps"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestTheLifeOfAVersion1Secret(t *testing.T) {
	text, err := os.ReadFile("testdata/secret-v1.yaml")
	require.NoError(t, err)
	var secret corev1.Secret
	require.NoError(t, yaml.Unmarshal(text, &secret))
	data, day := secret.Data, 24*time.Hour
	first := parseCertificates(data[keyBundle])
	changedAfter := func(age time.Duration) (keys []string) {
		before := maps.Clone(data)
		require.NoError(t, fix(data, serviceHost(secret.Namespace), 30*day, parseCertificates(data[keyBundle]), first[0].NotBefore.Add(clockSkew+age)))
		for key := range data {
			if string(before[key]) != string(data[key]) {
				keys = append(keys, key)
			}
		}
		return keys
	}
	require.Empty(t, changedAfter(19*day))
	require.ElementsMatch(t, []string{"tls.crt", "tls.key"}, changedAfter(21*day))

	renewal := caValidity - caRenewal + day
	require.ElementsMatch(t, []string{"ca.crt", "ca.key", "tls.crt", "tls.key"}, changedAfter(renewal))
	require.Equal(t, first, parseCertificates(data[keyBundle])[1:], "the old CA stays trusted for a while")
	require.Empty(t, changedAfter(renewal+overlap-time.Minute))
	require.Equal(t, []string{"ca.crt"}, changedAfter(renewal+overlap+time.Minute))
	require.Len(t, parseCertificates(data[keyBundle]), 1)
}

const (
	host  = "taintkeeper.test.svc"
	month = 30 * 24 * time.Hour
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// requireAccepted verifies the Secret's certificate as an API server would.
func requireAccepted(t *testing.T, certificate, bundle []byte, at time.Time) {
	t.Helper()
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(bundle))
	_, err := parseCertificates(certificate)[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: at})
	require.NoError(t, err)
}

func TestWhatAFastClockMadeIsReplacedOnceAndForBothClocks(t *testing.T) {
	ahead := noon.Add(21 * 24 * time.Hour)
	for name, clocks := range map[string][]time.Time{"the certificate": {noon, ahead}, "the CA too": {ahead}} {
		t.Run(name, func(t *testing.T) {
			data := map[string][]byte{}
			for _, now := range append(clocks, noon) {
				require.NoError(t, fix(data, host, month, nil, now))
			}
			requireAccepted(t, data["tls.crt"], data["ca.crt"], noon)

			fixed := data["tls.crt"]
			require.NoError(t, fix(data, host, month, nil, ahead))
			require.Equal(t, fixed, data["tls.crt"], "the two replicas would take turns for ever")
		})
	}
}

func TestTheOldCAOverlapsEvenIfTheConfigurationsCouldNotBeRead(t *testing.T) {
	old := map[string][]byte{}
	require.NoError(t, fix(old, host, month, nil, noon))
	later := noon.Add(24 * time.Hour)

	corrupt := maps.Clone(old)
	corrupt["ca.key"] = []byte("x")
	require.NoError(t, fix(corrupt, host, month, nil, later))
	requireAccepted(t, old["tls.crt"], corrupt["ca.crt"], later)

	// With the Secret gone, only the configurations know the old CA, and the next pass reads them.
	lost := map[string][]byte{}
	require.NoError(t, fix(lost, host, month, nil, later))
	require.NoError(t, fix(lost, host, month, parseCertificates(old["ca.crt"]), later.Add(time.Second)))
	requireAccepted(t, old["tls.crt"], lost["ca.crt"], later)
	requireAccepted(t, lost["tls.crt"], lost["ca.crt"], later)
}

func TestCheckLifetime(t *testing.T) {
	for after, want := range map[time.Duration]string{
		-time.Minute: "not valid until 2030-01-01T12:00:00Z", 56 * time.Minute: "", 58 * time.Minute: "overdue", time.Hour: "expired",
	} {
		err := checkLifetime(noon, noon.Add(55*time.Minute), noon.Add(time.Hour), noon.Add(after))
		if want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, want)
		}
	}
}

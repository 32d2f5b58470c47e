package certs

import (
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
		require.NoError(t, mend(data, serviceHost(secret.Namespace), 30*day, parseCertificates(data[keyBundle]), first[0].NotBefore.Add(clockSkew+age)))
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

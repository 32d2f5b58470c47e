package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/metrics"
)

const (
	// keyBundle holds the signing CA, and after it any that it has just replaced.
	keyBundle = "ca.crt"
	keyCAKey  = "ca.key"

	caValidity = 10 * 365 * 24 * time.Hour
	caRenewal  = 365 * 24 * time.Hour
	// overlap is how long a replaced CA stays trusted, for replicas that are slow to follow.
	overlap = time.Hour
	// settle is how long the API servers get to learn of a new CA before it is relied on.
	settle = 5 * time.Second
)

// selfManage mends the Secret, then the caBundles, and only then what is served,
// so that the API server never meets a certificate that it does not yet trust.
// It returns when to look again.
func (k *Keeper) selfManage(ctx context.Context) (time.Duration, error) {
	// Configurations that cannot be read must not keep a replica from getting its certificate.
	configurations, hooksErr := readConfigurations(ctx, k.options.Cluster)
	data, err := k.keepSecret(ctx, func(data map[string][]byte) error {
		return mend(data, serviceHost(k.options.Cluster.Namespace), k.options.Validity, trustedBy(configurations), time.Now())
	})
	if err != nil {
		return 0, err
	}
	if hooksErr == nil {
		hooksErr = inject(ctx, configurations, data[keyBundle])
	}
	leaf, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return 0, err
	}
	bundle := parseCertificates(data[keyBundle])
	metrics.CertificateExpiry.WithLabelValues("ca").Set(float64(bundle[0].NotAfter.Unix()))
	if hooksErr == nil && !bytes.Equal(k.trusted, bundle[0].Raw) {
		k.trusted, k.trustedSince = bundle[0].Raw, time.Now()
	}

	current := k.serving.Load()
	onReplacedCA := current != nil && time.Now().Before(current.Leaf.NotAfter) && signedByAny(current.Leaf, bundle[1:])
	if onReplacedCA && (!bytes.Equal(k.trusted, bundle[0].Raw) || time.Since(k.trustedSince) < settle) {
		return time.Second, hooksErr
	}
	k.serve(&leaf)
	return min(checkPeriod, k.options.Validity/10), hooksErr
}

// mend replaces whatever in the Secret's data is missing, corrupt or near its end.
func mend(data map[string][]byte, host string, validity time.Duration, trusted []*x509.Certificate, now time.Time) error {
	ca, err := tls.X509KeyPair(data[keyBundle], data[keyCAKey])
	if err != nil || !ca.Leaf.IsCA || now.Add(caRenewal).After(ca.Leaf.NotAfter) {
		if data[keyBundle], data[keyCAKey], err = issue(caTemplate(now), nil); err != nil {
			return err
		}
		if ca, err = tls.X509KeyPair(data[keyBundle], data[keyCAKey]); err != nil {
			return err
		}
		// Replicas are still serving under whatever the API server trusts now.
		data[keyBundle] = append(data[keyBundle], encodeCertificates(trusted)...)
	} else if now.After(ca.Leaf.NotBefore.Add(clockSkew + overlap)) {
		data[keyBundle] = encodeCertificates([]*x509.Certificate{ca.Leaf})
	}

	leaf, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err == nil && leaf.Leaf.VerifyHostname(host) == nil && leaf.Leaf.CheckSignatureFrom(ca.Leaf) == nil &&
		now.Add(validity/3).Before(leaf.Leaf.NotAfter) {
		return nil
	}
	data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey], err = issue(leafTemplate(host, now, validity), &ca)
	return err
}

func signedByAny(leaf *x509.Certificate, cas []*x509.Certificate) bool {
	return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return leaf.CheckSignatureFrom(ca) == nil })
}

package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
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
func (k *Manager) selfManage(ctx context.Context) (time.Duration, error) {
	// Configurations that cannot be read must not keep a replica from getting its certificate.
	configurations, hooksErr := readConfigurations(ctx, k.options.Cluster)
	data, err := k.keepSecret(ctx, func(data map[string][]byte) error {
		return fix(data, serviceHost(k.options.Cluster.Namespace),
			k.options.Validity, trustedBy(configurations), time.Now())
	})
	if err != nil {
		return 0, err
	}
	next := checkPeriod
	if hooksErr == nil {
		next, hooksErr = k.inject(ctx, configurations, data[keyBundle])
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

	// The API server may not yet trust the new CA. That is worth waiting for if it trusts
	// what is being served now, which after a restore of etcd it need not.
	current := k.serving.Load()
	onReplacedCA := current != nil && validAt(current.Leaf, time.Now()) &&
		current.Leaf.CheckSignatureFrom(bundle[0]) != nil
	settled := bytes.Equal(k.trusted, bundle[0].Raw) && time.Since(k.trustedSince) >= settle
	signedIt := func(ca *x509.Certificate) bool { return current.Leaf.CheckSignatureFrom(ca) == nil }
	distrusted := onReplacedCA && hooksErr == nil && !slices.ContainsFunc(trustedBy(configurations), signedIt)
	if onReplacedCA && !settled && !distrusted {
		return time.Second, hooksErr
	}
	metrics.CertificateRenewal.WithLabelValues().Set(float64(leaf.Leaf.NotAfter.Add(-k.options.Validity / 3).Unix()))
	k.serve(&leaf)
	return min(next, k.options.Validity/10), hooksErr
}

// fix replaces whatever in the Secret's data is missing, corrupt, not yet valid or near its end.
func fix(
	data map[string][]byte, host string, validity time.Duration, trusted []*x509.Certificate, now time.Time,
) error {
	ca, err := mendCA(data, trusted, now)
	if err != nil {
		return err
	}
	template := leafTemplate(host, now, validity)
	leaf, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	switch {
	case err != nil:
	case now.Before(leaf.Leaf.NotBefore):
		// A replica whose clock is ahead made it, and would replace again one that ends sooner.
		if leaf.Leaf.NotAfter.After(template.NotAfter) {
			template.NotAfter = leaf.Leaf.NotAfter
		}
	case leaf.Leaf.VerifyHostname(host) == nil && leaf.Leaf.CheckSignatureFrom(ca.Leaf) == nil &&
		now.Add(validity/3).Before(leaf.Leaf.NotAfter):
		return nil
	}
	data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey], err = issue(template, ca)
	return err
}

// mendCA returns the signing CA. For a while after that is made, the bundle also
// holds whatever the API server trusts, since replicas are still serving under it.
// That is added at every pass, because the pass that made the CA may not have known it.
func mendCA(data map[string][]byte, trusted []*x509.Certificate, now time.Time) (*tls.Certificate, error) {
	bundle := parseCertificates(data[keyBundle])
	ca, err := tls.X509KeyPair(data[keyBundle], data[keyCAKey])
	if err != nil || !ca.Leaf.IsCA || !validAt(ca.Leaf, now) || !validAt(ca.Leaf, now.Add(caRenewal)) {
		data[keyBundle], data[keyCAKey], err = issue(caTemplate(now), nil)
		if err != nil {
			return nil, err
		}
		ca, err = tls.X509KeyPair(data[keyBundle], data[keyCAKey])
		if err != nil {
			return nil, err
		}
	}
	kept := []*x509.Certificate{ca.Leaf}
	if !now.After(ca.Leaf.NotBefore.Add(clockSkew + overlap)) {
		kept = appendNew(kept, slices.Concat(bundle, trusted))
	}
	data[keyBundle] = encodeCertificates(kept)
	return &ca, nil
}

func validAt(certificate *x509.Certificate, at time.Time) bool {
	return !at.Before(certificate.NotBefore) && at.Before(certificate.NotAfter)
}

func appendNew(list, more []*x509.Certificate) []*x509.Certificate {
	for _, certificate := range more {
		if !slices.ContainsFunc(list, certificate.Equal) {
			list = append(list, certificate)
		}
	}
	return list
}

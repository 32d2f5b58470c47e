package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// clockSkew is how far an API server's clock may be behind ours.
const clockSkew = time.Hour

func caTemplate(now time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: fmt.Sprintf("taintkeeper-ca@%d", now.UnixNano())},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(caValidity),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
}

func leafTemplate(host string, now time.Time, validity time.Duration) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: "taintkeeper"}, DNSNames: []string{host},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(validity),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
}

// issue makes a key and a certificate, which is self-signed if there is no CA.
func issue(template *x509.Certificate, ca *tls.Certificate) (certificatePEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, nil, fmt.Errorf("signing a certificate: %w", err)
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return encodeCertificates([]*x509.Certificate{{Raw: der}}), keyPEM, err
}

// parseCertificates returns nothing for a text that holds none.
func parseCertificates(text []byte) []*x509.Certificate {
	certificates, _ := cert.ParseCertsPEM(text)
	return certificates
}

func encodeCertificates(certificates []*x509.Certificate) []byte {
	text, _ := cert.EncodeCertificates(certificates...) // Writing to memory cannot fail.
	return text
}

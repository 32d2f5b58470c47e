package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	cmapi "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	cmmeta "github.com/cert-manager/cert-manager/pkg/apis/meta/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// followCertManager keeps the seal key and the paths, and leaves the certificate and the caBundle to cert-manager.
func (k *Manager) followCertManager(ctx context.Context) (time.Duration, error) {
	configurations, hooksErr := readConfigurations(ctx, k.options.Cluster)
	if _, err := k.keepSecret(ctx, func(map[string][]byte) error { return nil }); err != nil {
		return 0, err
	}
	next := checkPeriod
	if hooksErr == nil {
		next, hooksErr = k.inject(ctx, configurations, nil)
	}
	return next, errors.Join(hooksErr, k.serveIssued(ctx))
}

// serveIssued serves what cert-manager last issued. While its Secret is
// missing or corrupt the previous certificate is served, and cert-manager mends it.
func (k *Manager) serveIssued(ctx context.Context) error {
	cluster := k.options.Cluster
	secret, err := cluster.Secrets().Get(ctx, names.CertManagerSecret, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("waiting for cert-manager: %w", err)
	}
	leaf, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return fmt.Errorf("waiting for cert-manager to fix Secret %s: %w", names.CertManagerSecret, err)
	}
	if time.Now().Before(leaf.Leaf.NotBefore) {
		return fmt.Errorf("the certificate in Secret %s is not valid until %s; check the clocks",
			names.CertManagerSecret, leaf.Leaf.NotBefore)
	}
	k.serve(&leaf)
	if cas := parseCertificates(secret.Data[cmmeta.TLSCAKey]); len(cas) > 0 {
		metrics.CertificateExpiry.WithLabelValues("ca").Set(float64(cas[0].NotAfter.Unix()))
	}
	certificate, err := readCertificate(ctx, cluster)
	if err != nil {
		return err
	}
	if at := certificate.Status.RenewalTime; at != nil {
		metrics.CertificateRenewal.WithLabelValues().Set(float64(at.Unix()))
	}
	return readiness(certificate)
}

func readCertificate(ctx context.Context, cluster kube.Cluster) (*cmapi.Certificate, error) {
	client, err := dynamic.NewForConfig(cluster.Config)
	if err != nil {
		return nil, err
	}
	object, err := client.Resource(cmapi.SchemeGroupVersion.WithResource("certificates")).
		Namespace(cluster.Namespace).Get(ctx, names.App, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading Certificate %s: %w", names.App, err)
	}
	var certificate cmapi.Certificate
	return &certificate, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &certificate)
}

func readiness(certificate *cmapi.Certificate) error {
	for _, condition := range certificate.Status.Conditions {
		if condition.Type != cmapi.CertificateConditionReady {
			continue
		}
		if condition.Status == cmmeta.ConditionTrue {
			return nil
		}
		return fmt.Errorf("the Certificate is not ready: %s: %s", condition.Reason, condition.Message)
	}
	return errors.New("cert-manager has not looked at the Certificate; is it running?")
}

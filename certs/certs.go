// Package certs lets the API server and the replicas trust each other. It gives the webhook server its
// certificate, the replicas their shared seal key, and each webhook entry its secret path.
// Certificates are self-managed, or come from cert-manager.
//
// Everything is read through the API and held in memory, so a replica needs no
// volume and takes up a renewal at once. The usual library, open-policy-agent/cert-controller, serves from a mounted
// Secret, which has to wait for a kubelet. It also replaces a CA with no overlap, so calls fail for a moment.
package certs

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

const (
	keySeal     = "seal.key"
	sealKeySize = 32
	checkPeriod = 30 * time.Second
)

// Options configures a Manager.
type Options struct {
	Cluster kube.Cluster
	// CertManager leaves certificates and the caBundle to cert-manager.
	CertManager bool
	// Validity is the lifetime of a self-managed serving certificate.
	Validity time.Duration
	Log      *slog.Logger
}

// Manager keeps the certificate and the seal key present and fresh. Every replica
// runs one; they agree through compare-and-swap on one Secret, with no leader.
type Manager struct {
	options  Options
	serving  atomic.Pointer[tls.Certificate]
	sealKeys atomic.Pointer[[][]byte]

	// trusted is the signing CA that this replica last saw in every caBundle, and since when.
	trusted      []byte
	trustedSince time.Time

	paths paths
	// wake has the Secret and the configurations looked at again.
	wake kube.Signal
	// announced is whether the API servers have had time to learn of the paths, or those cannot be written.
	announced atomic.Bool
	news      kube.Notifier
}

// NewManager returns a Manager that has nothing until it is Run.
func NewManager(o Options) *Manager {
	k := &Manager{options: o, wake: kube.NewSignal()}
	k.paths.exposed.Store(true) // This start may end an outage.
	k.sealKeys.Store(&[][]byte{})
	return k
}

// GetCertificate is for [tls.Config].
func (k *Manager) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if certificate := k.serving.Load(); certificate != nil {
		return certificate, nil
	}
	return nil, errors.New("there is no serving certificate yet")
}

// SealKeys returns the seal key, and then the one that it replaced, if any.
func (k *Manager) SealKeys() [][]byte { return *k.sealKeys.Load() }

// Ready reports whether there is a certificate and a seal key, and the API servers know the paths.
func (k *Manager) Ready() bool {
	return k.serving.Load() != nil && len(k.SealKeys()) > 0 && k.announced.Load()
}

// AwaitReady returns when the Manager is Ready, or ctx ends.
func (k *Manager) AwaitReady(ctx context.Context) { k.news.Await(ctx, k.Ready) }

// Run works until ctx ends.
func (k *Manager) Run(ctx context.Context) {
	cluster, wake := k.options.Cluster, k.wake
	failed := kube.LogFailures(k.options.Log, "cannot keep the certificates")
	var group sync.WaitGroup
	defer group.Wait()
	followSecret := func(name string) {
		kube.FollowOne(ctx, cluster.Secrets(), name, func(*corev1.Secret) { wake.Raise() }, failed)
	}
	group.Go(func() { followSecret(names.Secret) })
	reconcile := k.selfManage
	if k.options.CertManager {
		reconcile = k.followCertManager
		group.Go(func() { followSecret(names.CertManagerSecret) })
	}
	hooks := cluster.AdmissionregistrationV1()
	group.Go(func() {
		kube.FollowOne(ctx, hooks.MutatingWebhookConfigurations(), names.App,
			func(*admissionregistrationv1.MutatingWebhookConfiguration) { wake.Raise() }, failed)
	})
	group.Go(func() {
		kube.FollowOne(ctx, hooks.ValidatingWebhookConfigurations(), names.App,
			func(*admissionregistrationv1.ValidatingWebhookConfiguration) { wake.Raise() }, failed)
	})
	announceSoon := sync.OnceFunc(func() {
		time.AfterFunc(announce, func() {
			k.announced.Store(true)
			k.news.Notify()
		})
	})

	for next := time.Duration(0); wake.Wait(ctx, next); {
		attempt, cancel := context.WithTimeout(ctx, checkPeriod)
		var err error
		next, err = reconcile(attempt)
		cancel()
		k.news.Notify()
		switch {
		case apierrors.IsConflict(err): // Another replica got there first.
			next = 0
		case err != nil && ctx.Err() == nil:
			failed(err)
			next = time.Second
			fallthrough
		default:
			metrics.SetBool(metrics.CertificateReady, err == nil)
			if len(k.SealKeys()) > 0 {
				announceSoon()
			}
		}
		// Whatever keeps undoing the caBundle must not draw us into a tight loop.
		kube.Sleep(ctx, 100*time.Millisecond)
	}
}

// keepSecret gives our Secret a seal key and whatever fix adds, and returns its data.
func (k *Manager) keepSecret(ctx context.Context, fix func(data map[string][]byte) error) (map[string][]byte, error) {
	cluster := k.options.Cluster
	secrets := cluster.Secrets()
	secret, err := secrets.Get(ctx, names.Secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = kube.Ensure(ctx, secrets, applycorev1.Secret(names.Secret, cluster.Namespace))
	}
	if err != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", names.Secret, err)
	}
	data := map[string][]byte{}
	maps.Copy(data, secret.Data)
	known := k.SealKeys()
	switch {
	case len(data[keySeal]) >= sealKeySize:
	case len(known) > 0: // Putting the same key back spares the replicas any moment of disagreement.
		data[keySeal] = known[0]
	default:
		data[keySeal] = make([]byte, sealKeySize)
		_, _ = rand.Read(data[keySeal]) // It cannot fail.
	}
	if err := fix(data); err != nil {
		return nil, err
	}
	if !maps.EqualFunc(data, secret.Data, bytes.Equal) {
		secret.Data = data
		if _, err := secrets.Update(ctx, secret, metav1.UpdateOptions{}); err != nil {
			return nil, fmt.Errorf("writing Secret %s: %w", names.Secret, err)
		}
		k.options.Log.Info("wrote the Secret", "secret", names.Secret)
	}
	if len(known) == 0 || !bytes.Equal(known[0], data[keySeal]) {
		k.sealKeys.Store(new(append([][]byte{data[keySeal]}, known[:min(len(known), 1)]...)))
	}
	return data, nil
}

func (k *Manager) serve(certificate *tls.Certificate) {
	if old := k.serving.Swap(certificate); old == nil || !old.Leaf.Equal(certificate.Leaf) {
		k.options.Log.Info("serving a new certificate", "expires", certificate.Leaf.NotAfter)
	}
	metrics.CertificateExpiry.WithLabelValues("serving").Set(float64(certificate.Leaf.NotAfter.Unix()))
}

func serviceHost(namespace string) string { return names.App + "." + namespace + ".svc" }

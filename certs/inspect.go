package certs

import (
	"context"
	"errors"
	"fmt"
	"time"

	cmapi "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// State is the serving certificate as seen from outside the replicas.
type State struct {
	// Manager is "taintkeeper" or "cert-manager".
	Manager  string    `json:"manager"`
	NotAfter time.Time `json:"notAfter,omitzero"`
}

// Inspect returns what it could learn, and an error if the certificate is
// missing, not ready, or overdue for renewal.
func Inspect(ctx context.Context, cluster kube.Cluster) (State, error) {
	hooks, err := cluster.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	if err == nil && hooks.Annotations[cmapi.WantInjectAnnotation] != "" {
		state := State{Manager: "cert-manager"}
		certificate, err := readCertificate(ctx, cluster)
		if err != nil {
			return state, err
		}
		if err := readiness(certificate); err != nil || certificate.Status.NotAfter == nil || certificate.Status.NotBefore == nil {
			return state, err
		}
		state.NotAfter = certificate.Status.NotAfter.Time
		return state, overdue(certificate.Status.NotBefore.Time, state.NotAfter)
	}

	state := State{Manager: names.App}
	secret, err := cluster.CoreV1().Secrets(cluster.Namespace).Get(ctx, names.Secret, metav1.GetOptions{})
	if err != nil {
		return state, err
	}
	chain := parseCertificates(secret.Data[corev1.TLSCertKey])
	if len(chain) == 0 {
		return state, fmt.Errorf("there is no certificate in Secret %s", names.Secret)
	}
	state.NotAfter = chain[0].NotAfter
	return state, overdue(chain[0].NotBefore.Add(clockSkew), state.NotAfter)
}

// overdue complains once half of the time for renewal, the last third of the lifetime, has passed.
func overdue(notBefore, notAfter time.Time) error {
	switch left := time.Until(notAfter); {
	case left <= 0:
		return errors.New("the certificate has expired")
	case left < notAfter.Sub(notBefore)/6:
		return errors.New("the certificate is overdue for renewal")
	default:
		return nil
	}
}

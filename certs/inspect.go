package certs

import (
	"context"
	"errors"
	"fmt"
	"time"

	cmapi "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// State is the serving certificate as seen from outside the replicas.
type State struct {
	// Manager is "taintkeeper" or "cert-manager".
	Manager  string    `json:"manager"`
	NotAfter time.Time `json:"notAfter,omitzero"`
}

// Inspect returns what it could learn, and an error if the certificate is
// missing, not ready, not yet valid, or overdue for renewal.
func Inspect(ctx context.Context, cluster kube.Cluster) (State, error) {
	hooks, err := cluster.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(ctx,
		names.App, metav1.GetOptions{})
	if err == nil && hooks.Annotations[cmapi.WantInjectAnnotation] != "" {
		state := State{Manager: "cert-manager"}
		certificate, err := readCertificate(ctx, cluster)
		if err != nil {
			return state, err
		}
		status := certificate.Status
		if err := readiness(certificate); err != nil || status.NotAfter == nil ||
			status.NotBefore == nil || status.RenewalTime == nil {
			return state, err
		}
		state.NotAfter = status.NotAfter.Time
		return state, checkLifetime(status.NotBefore.Time, status.RenewalTime.Time, state.NotAfter, time.Now())
	}

	state := State{Manager: names.App}
	secret, err := cluster.Secrets().Get(ctx, names.Secret, metav1.GetOptions{})
	if err != nil {
		return state, err
	}
	chain := parseCertificates(secret.Data[corev1.TLSCertKey])
	if len(chain) == 0 {
		return state, fmt.Errorf("there is no certificate in Secret %s", names.Secret)
	}
	state.NotAfter = chain[0].NotAfter
	lifetime := state.NotAfter.Sub(chain[0].NotBefore.Add(clockSkew))
	return state, checkLifetime(chain[0].NotBefore, state.NotAfter.Add(-lifetime/3), state.NotAfter, time.Now())
}

// checkLifetime calls a renewal overdue once half of the time for it has passed.
func checkLifetime(notBefore, renewal, notAfter, now time.Time) error {
	switch {
	case now.Before(notBefore):
		return fmt.Errorf("the certificate is not valid until %s", notBefore.UTC().Format(time.RFC3339))
	case !now.Before(notAfter):
		return errors.New("the certificate has expired")
	case now.Sub(renewal) > notAfter.Sub(now):
		return errors.New("the certificate is overdue for renewal")
	default:
		return nil
	}
}

package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// This file is about the objects that taintkeeper keeps in its own namespace.

// ConfigMaps returns the client for those of taintkeeper's namespace.
func (c Cluster) ConfigMaps() corev1client.ConfigMapInterface {
	return c.CoreV1().ConfigMaps(c.Namespace)
}

// Leases returns the client for those of taintkeeper's namespace.
func (c Cluster) Leases() coordinationv1client.LeaseInterface {
	return c.CoordinationV1().Leases(c.Namespace)
}

// Secrets returns the client for those of taintkeeper's namespace.
func (c Cluster) Secrets() corev1client.SecretInterface { return c.CoreV1().Secrets(c.Namespace) }

// Unpruned holds the annotations of an object that taintkeeper creates for itself. Argo CD then
// neither reports nor prunes it, even if something gives it the label of an application.
var Unpruned = map[string]string{
	"argocd.argoproj.io/compare-options": "IgnoreExtraneous",
	"argocd.argoproj.io/sync-options":    "Prune=false",
}

// applier is the part of a typed client that Ensure needs. C is an apply configuration.
type applier[C, T any] interface {
	Apply(context.Context, C, metav1.ApplyOptions) (T, error)
}

// Ensure returns an object, which it creates empty if there is none. It applies, because
// RBAC can limit an apply to one name, and cannot do so for a create.
func Ensure[C interface{ WithAnnotations(map[string]string) C }, T any](
	ctx context.Context, client applier[C, T], empty C,
) (T, error) {
	return client.Apply(ctx, empty.WithAnnotations(Unpruned), metav1.ApplyOptions{FieldManager: names.App + "-create"})
}

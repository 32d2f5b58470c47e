package admissionpolicy

import (
	"context"
	"maps"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

// object is one admission policy.
type object struct {
	name, kind string
	client     dynamic.ResourceInterface
	// stored is nil until the object has been looked for. It then points to nil if there is none.
	stored atomic.Pointer[*unstructured.Unstructured]
	// wanted is nil if the object should not exist.
	wanted *unstructured.Unstructured
	// settled is the value of stored that was last found to need no write.
	settled **unstructured.Unstructured
}

func (o *object) want(generated metav1.Object, settings *Settings) {
	o.wanted, o.settled = nil, nil
	if generated == nil {
		return
	}
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(generated) // It is a pointer to a struct of the API.
	o.wanted = &unstructured.Unstructured{Object: map[string]any{"spec": content["spec"]}}
	o.wanted.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(o.kind))
	o.wanted.SetName(o.name)
	o.wanted.SetAnnotations(labels.Merge(kube.Unpruned, generated.GetAnnotations()))
	o.wanted.SetOwnerReferences([]metav1.OwnerReference{{
		APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole", Name: names.App, UID: settings.owner,
	}})
}

// isAsWanted takes nil for an object that does not exist. Labels and annotations that others add do no harm.
func (o *object) isAsWanted(stored *unstructured.Unstructured) bool {
	if stored == nil || o.wanted == nil {
		return stored == o.wanted
	}
	annotations := stored.GetAnnotations()
	return maps.Equal(annotations, labels.Merge(annotations, o.wanted.GetAnnotations())) &&
		equality.Semantic.DeepEqual(stored.GetOwnerReferences(), o.wanted.GetOwnerReferences()) &&
		equality.Semantic.DeepEqual(stored.Object["spec"], o.wanted.Object["spec"])
}

// write replaces the object whole, unless it has changed since it was stored as given.
func (o *object) write(ctx context.Context, stored *unstructured.Unstructured) (err error) {
	switch {
	case o.isAsWanted(stored):
	case o.wanted == nil:
		err = o.client.Delete(ctx, o.name, *metav1.NewRVDeletionPrecondition(stored.GetResourceVersion()))
	case stored == nil: // Unlike a create, RBAC can limit this to one name.
		_, err = o.client.Apply(ctx, o.name, o.wanted, metav1.ApplyOptions{FieldManager: names.App, Force: true})
	default:
		next := o.wanted.DeepCopy()
		next.SetResourceVersion(stored.GetResourceVersion())
		_, err = o.client.Update(ctx, next, metav1.UpdateOptions{FieldManager: names.App})
	}
	return err
}

package admissionpolicy

import (
	"context"
	"maps"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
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
	// live is the object as read returned it, and replaces is the value of stored at that time.
	live     *unstructured.Unstructured
	replaces **unstructured.Unstructured
}

func (o *object) want(generated metav1.Object, settings *Settings) {
	o.wanted, o.settled = nil, nil
	if generated == nil {
		return
	}
	// It is a pointer to a struct of the API.
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(generated)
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

// read asks the API server, since a watch can be silently behind, as after a restore of etcd.
func (o *object) read(ctx context.Context) (err error) {
	o.replaces = o.stored.Load()
	o.live, err = o.client.Get(ctx, o.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		o.live, err = nil, nil
	}
	return err
}

// write replaces the object whole, unless it has changed since it was read.
func (o *object) write(ctx context.Context) (err error) {
	result := o.live
	switch {
	case o.isAsWanted(o.live):
	case o.wanted == nil:
		result, err = nil, o.client.Delete(ctx, o.name, *metav1.NewRVDeletionPrecondition(o.live.GetResourceVersion()))
	case o.live == nil: // Unlike a create, RBAC can limit this to one name.
		result, err = o.client.Apply(ctx, o.name, o.wanted, metav1.ApplyOptions{FieldManager: names.App, Force: true})
	default:
		next := o.wanted.DeepCopy()
		next.SetResourceVersion(o.live.GetResourceVersion())
		result, err = o.client.Update(ctx, next, metav1.UpdateOptions{FieldManager: names.App})
	}
	// If the watch has brought news meanwhile, that is looked at next.
	if err == nil && o.stored.CompareAndSwap(o.replaces, &result) {
		o.settled = &result
	}
	o.live = nil
	return err
}

package kube

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// RetryPeriod is the pause before a failed list or watch is tried again. It does
// not grow: an informer's backoff would leave a replica on a stale policy for up
// to a minute after the API server is back.
const RetryPeriod = time.Second

// Reflection receives a collection's objects as T, one call at a time.
type Reflection[T any] interface {
	// Trim reduces an object to what is kept. A list is trimmed page by page.
	Trim(runtime.Object) T
	Replace([]T)
	Put(T)
	Delete(T)
}

// Reflect lists a collection and then watches it, until ctx ends or something
// fails. Unlike an informer it tells of a failure, which a caller must know in
// order to distrust what it holds.
func Reflect[L runtime.Object, T any](ctx context.Context, from Collection[L], selection metav1.ListOptions, to Reflection[T]) error {
	narrow := func(o metav1.ListOptions) metav1.ListOptions {
		o.LabelSelector, o.FieldSelector = selection.LabelSelector, selection.FieldSelector
		return o
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			// The API server's cache may be stale, and sends everything at once.
			o.ResourceVersion, o.Limit = "", pageSize
			page, err := from.List(ctx, narrow(o))
			if err != nil {
				return nil, err
			}
			return trimPage(page, to)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			w, err := from.Watch(ctx, narrow(o))
			if err != nil {
				// The reflector would retry some errors for ever, without a word.
				return nil, errors.New("failed to watch: " + err.Error())
			}
			return w, nil
		},
	}
	reflector := cache.NewReflectorWithOptions(listFirst{source}, nil, store[T]{to}, cache.ReflectorOptions{Name: "taintkeeper"})
	return reflector.ListAndWatchWithContext(logr.NewContext(ctx, logr.Discard()))
}

// Retry calls follow until ctx ends, and tells failed of each error.
func Retry(ctx context.Context, follow func(context.Context) error, failed func(error)) {
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if err := follow(ctx); err != nil && ctx.Err() == nil {
			failed(err)
		}
	}, RetryPeriod, 0.2, true)
}

// listFirst turns off streamed lists, which would not pass through trimPage.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

// trimmed carries a trimmed object through the reflector.
type trimmed[T any] struct {
	metav1.TypeMeta
	value T
}

func (t *trimmed[T]) DeepCopyObject() runtime.Object { return t } // It is never changed.

func trimPage[T any](page runtime.Object, to Reflection[T]) (runtime.Object, error) {
	position, err := meta.ListAccessor(page)
	if err != nil {
		return nil, err
	}
	list := &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: position.GetResourceVersion(), Continue: position.GetContinue()}}
	return list, meta.EachListItem(page, func(object runtime.Object) error {
		list.Items = append(list.Items, &trimmed[T]{value: to.Trim(object)})
		return nil
	})
}

// store adapts a Reflection to the reflector.
type store[T any] struct{ to Reflection[T] }

func (s store[T]) with(object any, use func(T)) error {
	switch o := object.(type) {
	case *trimmed[T]:
		use(o.value)
	case runtime.Object:
		use(s.to.Trim(o))
	}
	return nil
}

func (s store[T]) Add(object any) error    { return s.with(object, s.to.Put) }
func (s store[T]) Update(object any) error { return s.with(object, s.to.Put) }
func (s store[T]) Delete(object any) error { return s.with(object, s.to.Delete) }
func (s store[T]) Resync() error           { return nil }

func (s store[T]) Replace(objects []any, _ string) error {
	all := make([]T, 0, len(objects))
	for _, object := range objects {
		_ = s.with(object, func(value T) { all = append(all, value) })
	}
	s.to.Replace(all)
	return nil
}

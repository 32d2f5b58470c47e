package kube

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// Mirror receives a collection's objects as T, one call at a time.
type Mirror[T any] interface {
	// Trim reduces an object to what is kept. A list is trimmed page by page.
	Trim(runtime.Object) T
	// Replace is given a whole list, never a part of one.
	Replace([]T)
	Put(T)
	Delete(T)
	// Health is told of each failure, and with nil that the watch works.
	Health(error)
}

// Follow lists a collection and then watches it, until ctx ends. It lists again
// only if the API server cannot resume the watch.
//
// An informer would not do: it keeps whole objects while it lists, and it does not
// tell of every failure, which a caller must know in order to distrust what it holds.
func Follow[L runtime.Object, T any](ctx context.Context, from Collection[L], selection metav1.ListOptions, to Mirror[T]) {
	f := follower[L, T]{from: from, selection: selection, to: to, backoff: Backoff()}
	for ctx.Err() == nil {
		step := f.watch
		if !f.listed {
			step = f.list
		}
		if err := step(ctx); err != nil && ctx.Err() == nil {
			to.Health(err)
			Sleep(ctx, f.backoff.Step())
		}
	}
}

type follower[L runtime.Object, T any] struct {
	from      Collection[L]
	selection metav1.ListOptions
	to        Mirror[T]
	backoff   wait.Backoff
	listed    bool
	// version is the resourceVersion that the mirror has got to.
	version string
}

func (f *follower[L, T]) list(ctx context.Context) error {
	var all []T
	version, err := Select(f.from, f.selection).each(ctx, func(object runtime.Object) error {
		all = append(all, f.to.Trim(object))
		return nil
	})
	if err == nil {
		f.listed, f.version = true, version
		f.to.Replace(all)
	}
	return err
}

const watchPeriod = 5 * time.Minute

func (f *follower[L, T]) watch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchPeriod+PageTimeout)
	defer cancel()
	o := f.selection
	o.ResourceVersion, o.AllowWatchBookmarks, o.TimeoutSeconds = f.version, true, new(int64(watchPeriod.Seconds()))
	w, err := f.from.Watch(ctx, o)
	if err == nil {
		defer w.Stop()
		err = f.receive(ctx, w)
	}
	if err == nil {
		return nil
	}
	// The API server no longer has that version, has gone back behind it, or has lost the kind.
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.IsNotFound(err) ||
		apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
		f.listed = false
	}
	return fmt.Errorf("watching: %w", err)
}

func (f *follower[L, T]) receive(ctx context.Context, w watch.Interface) error {
	proven, ifClosed := time.After(provenAfter), errClosedAtOnce
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-proven:
			f.backoff, ifClosed = Backoff(), nil
			f.to.Health(nil)
		case event, open := <-w.ResultChan():
			if !open {
				return ifClosed
			}
			if err := f.apply(event); err != nil {
				return err
			}
		}
	}
}

func (f *follower[L, T]) apply(event watch.Event) error {
	if event.Type == watch.Error {
		return apierrors.FromObject(event.Object)
	}
	object, err := meta.Accessor(event.Object)
	if err != nil {
		return err
	}
	f.version = object.GetResourceVersion()
	switch event.Type {
	case watch.Added, watch.Modified:
		f.to.Put(f.to.Trim(event.Object))
	case watch.Deleted:
		f.to.Delete(f.to.Trim(event.Object))
	}
	return nil
}

package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// Each shows every object of a collection to use, holding few pages at a time.
func Each[T any, L runtime.Object](ctx context.Context, from Collection[L], use func(*T) error) error {
	pages := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return from.List(ctx, o) })
	pages.PageBufferSize = 1
	return pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		return use(any(object).(*T)) //nolint:errcheck // A typed list holds nothing else.
	})
}

package kube

import (
	"context"
	"io"
	"math"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"
)

const (
	// pageBytes bounds a page of untrimmed objects. Two pages are in memory at once.
	pageBytes = 4 << 20
	// Pages of small objects grow from firstPage to largestPage, since each page
	// costs the API server's cache a pass over all the objects that are left.
	firstPage, largestPage = 250, 4000
	// PageTimeout is how long one page of a list may take.
	PageTimeout = 15 * time.Second
)

// Collection is the part of a typed or dynamic client that lists and watches.
type Collection[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Objects is those of a collection that some options select.
type Objects struct {
	selection metav1.ListOptions
	lister    pager.ListPageFunc
	watcher   func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Select returns some objects of a collection.
func Select[L runtime.Object](from Collection[L], selection metav1.ListOptions) Objects {
	return Objects{
		selection, func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return from.List(ctx, o) },
		from.Watch,
	}
}

// Named selects by name.
func Named[L runtime.Object](from Collection[L], name string) Objects {
	return Select(from, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()})
}

// Open is for [CacheOptions], where the objects need no finding.
func (o Objects) Open(context.Context) (Objects, error) { return o, nil }

// Each shows every object of a collection to use, page by page. After an error, it may have shown only some.
func Each[T any, L runtime.Object](
	ctx context.Context, from Collection[L], selection metav1.ListOptions, use func(*T) error,
) error {
	_, err := Select(from, selection).each(ctx, func(object runtime.Object) error {
		return use(any(object).(*T)) //nolint:errcheck // A typed list holds nothing else.
	})
	return err
}

// All returns every object of a collection that is known to be small.
func All[T any, L runtime.Object](
	ctx context.Context, from Collection[L], selection metav1.ListOptions,
) (all []*T, err error) {
	err = Each(ctx, from, selection, func(object *T) error { all = append(all, object); return nil })
	return all, err
}

// each returns the list's resourceVersion. A page that has expired is an error. The pager's List,
// unlike its EachListItem, would ask again with no limit, and take the reply as the whole list.
func (o Objects) each(ctx context.Context, use func(runtime.Object) error) (string, error) {
	limit, version := int64(firstPage), ""
	next := func(ctx context.Context, options metav1.ListOptions) (page runtime.Object, err error) {
		options.Limit = limit
		page, limit, err = o.page(ctx, options)
		if position, ok := page.(metav1.ListInterface); ok && err == nil {
			version = position.GetResourceVersion()
		}
		return page, err
	}
	pages := pager.ListPager{PageFn: next}
	if err := pages.EachListItemWithAlloc(ctx, o.selection, use); err != nil {
		return "", err
	}
	return version, nil
}

// page asks again for fewer objects while the reply is too large. It also returns the limit for the next page.
func (o Objects) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, PageTimeout)
	defer cancel()
	for ; ; options.Limit = max(options.Limit/8, 1) {
		size := &replySize{most: pageBytes}
		// The API server ignores the limit when it answers from its cache.
		if options.Limit == 1 || options.ResourceVersion == "0" {
			size.most = math.MaxInt64
		}
		page, err := o.lister(context.WithValue(ctx, replySize{}, size), options)
		if size.read < pageBytes/4 {
			return page, min(2*options.Limit, largestPage), err
		} else if size.read <= size.most {
			return page, options.Limit, err
		}
	}
}

// version asks for the API server's latest resourceVersion.
func (o Objects) version(ctx context.Context) (uint64, error) {
	o.selection.Limit = 1
	page, _, err := o.page(ctx, o.selection)
	if position, ok := page.(metav1.ListInterface); ok && err == nil {
		return number(position.GetResourceVersion()), nil
	}
	return 0, err
}

func (o Objects) watch(ctx context.Context, from string, period time.Duration) (watch.Interface, error) {
	o.selection.ResourceVersion = from
	o.selection.AllowWatchBookmarks = true
	o.selection.TimeoutSeconds = new(int64(period.Seconds()))
	return o.watcher(ctx, o.selection)
}

// replySize is put in a request's context, to have its reply counted and cut off. The cut
// comes as an early end, since client-go would log an error, and the reply then fails to decode.
type replySize struct{ read, most int64 }

type countedBody struct {
	io.ReadCloser
	size *replySize
}

func (b countedBody) Read(p []byte) (int, error) {
	if b.size.read > b.size.most {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p)
	b.size.read += int64(n)
	return n, err
}

type countingTransport struct{ http.RoundTripper }

func (t countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if size, counted := request.Context().Value(replySize{}).(*replySize); counted && err == nil {
		response.Body = countedBody{response.Body, size}
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the connections.
func (t countingTransport) WrappedRoundTripper() http.RoundTripper { return t.RoundTripper }

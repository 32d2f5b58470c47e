package kube

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
)

// ErrUnread is the answer for something that has neither answered nor failed.
var ErrUnread = errors.New("it has not been read yet")

// CacheOptions says what a [Cache] follows, and whom it tells. Only Open and Changed must be set.
type CacheOptions[T any] struct {
	// Open finds the objects. It is called before each list, and its context ends before the next.
	Open func(context.Context) (Objects, error)
	// Period is how long a watch can be wrong before that is found out. The default is a minute.
	Period time.Duration
	// Group files an object under a second key, unless that is empty.
	Group func(T) string
	// Changed is told of each change, in order, with nil for an object that did not or does not exist.
	// Both are nil after a list, and when Err has become nil or has stopped being nil.
	Changed func(old, now *T)
	// Failed is told of each failure.
	Failed func(error)
}

// Cache holds what is needed of each object of a collection, by NAME or NAMESPACE/NAME. follow.go has the rule
// for when it is trusted. docs/performance.md says why it is not one of client-go's informers.
type Cache[T any] struct {
	options CacheOptions[T]
	trim    func(runtime.Object) T
	news    Notifier
	// writing is held from a change until Changed has returned. Readers wait only for mu.
	writing sync.Mutex

	mu     sync.RWMutex
	items  map[string]item[T] // nil until the first list
	groups map[string][]string
	health health
	relist context.CancelFunc
}

type item[T any] struct {
	value    T
	revision uint64
}

// NewCache returns a Cache that holds nothing until it is loaded or run. trim reduces an object to what is kept.
func NewCache[O, T any](trim func(*O) T, o CacheOptions[T]) *Cache[T] {
	o.Period = cmp.Or(o.Period, time.Minute)
	return &Cache[T]{
		options: o, health: health{err: ErrUnread, confirmed: time.Now()}, relist: func() {},
		//nolint:errcheck // A collection has one type.
		trim: func(object runtime.Object) T { return trim(any(object).(*O)) },
	}
}

// Whole is the trim that keeps everything.
func Whole[O any](object *O) *O { return object }

// FollowOne calls changed with each version of a named object, and with nil while there is none, until ctx ends.
// It needs permission for that name only.
func FollowOne[O any, L runtime.Object](
	ctx context.Context, from Collection[L], name string, changed func(*O), failed func(error),
) {
	var c *Cache[*O]
	c = NewCache(Whole[O], CacheOptions[*O]{Open: Named(from, name).Open, Failed: failed, Changed: func(_, _ **O) {
		if c.Listed() {
			changed(c.Any())
		}
	}})
	c.Run(ctx)
}

// Listed reports whether the cache has ever held a whole list.
func (c *Cache[T]) Listed() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.items != nil
}

// Get returns the object that has a key.
func (c *Cache[T]) Get(key string) (_ T, found bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	it, found := c.items[key]
	return it.value, found
}

// Group returns the objects of a group, in the order of their keys.
func (c *Cache[T]) Group(name string) (members []T) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, key := range c.groups[name] {
		members = append(members, c.items[key].value)
	}
	return members
}

// All yields every object, in no order. The loop's body must not use the cache.
func (c *Cache[T]) All(yield func(T) bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, it := range c.items {
		if !yield(it.value) {
			return
		}
	}
}

// Any returns some object, or the zero value if there is none.
func (c *Cache[T]) Any() (none T) {
	for value := range c.All {
		return value
	}
	return none
}

// Await waits until a condition on the cache holds, and reports whether it did before ctx ended.
func (c *Cache[T]) Await(ctx context.Context, holds func() bool) bool {
	return c.news.Await(ctx, holds)
}

// Observe takes in the reply to a write, or with gone set a deletion, while the watch catches up.
// It does so only if the cache holds an object of that key for which same is true.
func (c *Cache[T]) Observe(object runtime.Object, gone bool, same func(T) bool) {
	c.change(object, gone, func(old *T) bool { return old != nil && same(*old) })
}

func (c *Cache[T]) itemOf(object runtime.Object) (key string, _ item[T]) {
	o := object.(metav1.Object) //nolint:errcheck // A collection holds nothing else.
	return toolscache.MetaObjectToName(o).String(), item[T]{c.trim(object), Revision(o)}
}

func (c *Cache[T]) change(object runtime.Object, gone bool, wanted func(old *T) bool) {
	key, next := c.itemOf(object)
	c.writing.Lock()
	defer c.writing.Unlock()
	var old, now *T
	held, found := c.items[key] // Only the holder of writing changes the map.
	if found {
		old = &held.value
	}
	// The reply to a write can be ahead of the watch.
	outdated := !gone && next.revision != 0 && next.revision <= held.revision
	goneAlready := gone && !found
	if outdated || goneAlready || !wanted(old) {
		return
	}
	c.mu.Lock()
	c.remove(key)
	if !gone {
		now = &next.value
		c.add(key, next)
	}
	c.mu.Unlock()
	c.tell(old, now)
}

// replace takes over a whole list.
func (c *Cache[T]) replace(items map[string]item[T], h health) {
	listed := Cache[T]{options: c.options, items: items, groups: map[string][]string{}}
	for key, it := range items {
		listed.add(key, it)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	c.items, c.groups, c.health = listed.items, listed.groups, h
	c.mu.Unlock()
	c.tell(nil, nil)
}

func (c *Cache[T]) tell(old, now *T) {
	c.options.Changed(old, now)
	c.news.Notify()
}

func (c *Cache[T]) groupOf(value T) string {
	if c.options.Group == nil {
		return ""
	}
	return c.options.Group(value)
}

func (c *Cache[T]) add(key string, it item[T]) {
	c.items[key] = it
	if group := c.groupOf(it.value); group != "" {
		i, _ := slices.BinarySearch(c.groups[group], key)
		c.groups[group] = slices.Insert(c.groups[group], i, key)
	}
}

func (c *Cache[T]) remove(key string) {
	it, found := c.items[key]
	if !found {
		return
	}
	delete(c.items, key)
	group := c.groupOf(it.value)
	if others := slices.DeleteFunc(c.groups[group], func(other string) bool { return other == key }); len(others) > 0 {
		c.groups[group] = others
	} else {
		delete(c.groups, group)
	}
}

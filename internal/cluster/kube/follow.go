package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// A watch cannot show that it is wrong. One that is cut off, or is ahead of a restored etcd, is as silent as one with
// no news. So a watch is trusted for one period. By then the API server must have ended it, and must not be behind it.
// If it is not so, or if the API server has been out of reach, everything is listed again.

const (
	// Grace is how long a cache is still trusted while it fails.
	// An API server that restarts would otherwise freeze every rule.
	Grace = 3 * time.Second
	// watchSlack is how late the end of a watch may come.
	watchSlack = 5 * time.Second
	// provenAfter is how long a silent watch must last to count as working.
	provenAfter = time.Second
)

var (
	errClosedAtOnce = errors.New("the API server closed it at once")
	errSilent       = errors.New("the API server has fallen silent")
)

// ErrWentBack says that a cache is ahead of the cluster.
var ErrWentBack = errors.New("the cluster's resourceVersions have gone back, as after a restore")

// Backoff returns the pauses between tries of a list or watch. They stay short,
// or a replica would keep a stale policy long after the API server is back.
func Backoff() wait.Backoff {
	return wait.Backoff{
		Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: 4 * time.Second,
	}
}

// health is how far a cache has come, and how well it is kept.
type health struct {
	version string
	err     error
	// asked is when the latest list that has ended began. confirmed is when the cache was last known to be right.
	asked, confirmed, failingSince time.Time
}

func (c *Cache[T]) checkup() health {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.health
}

// Err says why the cache cannot be trusted, or is nil. The cache answers from what it holds all the same.
func (c *Cache[T]) Err() error { return c.checkup().err }

// Asked returns when the latest list began that has ended, well or badly.
func (c *Cache[T]) Asked() time.Time { return c.checkup().asked }

// Confirmed returns when the cache was last known to be right.
func (c *Cache[T]) Confirmed() time.Time { return c.checkup().confirmed }

// Version returns the resourceVersion that the cache has come to. Within Changed, it has every change up to that.
func (c *Cache[T]) Version() uint64 { return number(c.checkup().version) }

// Relist makes a running cache read everything again.
func (c *Cache[T]) Relist() {
	c.mu.RLock()
	defer c.mu.RUnlock()
	c.relist()
}

// Load lists the objects once. It is for a cache that is not running.
func (c *Cache[T]) Load(ctx context.Context) error {
	_, err := c.list(ctx)
	return err
}

// Run follows the objects until ctx ends.
func (c *Cache[T]) Run(ctx context.Context) {
	for backoff := Backoff(); ctx.Err() == nil; {
		round, relist := context.WithCancel(ctx)
		c.mu.Lock()
		c.relist = relist
		c.mu.Unlock()
		c.follow(round, &backoff)
		relist()
	}
}

// follow returns when another list is needed.
func (c *Cache[T]) follow(ctx context.Context, backoff *wait.Backoff) {
	asked := time.Now()
	objects, err := c.list(ctx)
	if err != nil {
		c.fail(ctx, err, asked, backoff)
		return
	}
	for resumes := false; ctx.Err() == nil; resumes = true {
		err := c.watch(ctx, objects, resumes, backoff)
		if err == nil {
			c.note(func(h *health) { h.confirmed = time.Now() })
			continue
		}
		c.fail(ctx, fmt.Errorf("watching: %w", err), asked, backoff)
		if !wasTurnedAway(err) {
			return
		}
	}
}

// wasTurnedAway reports whether the API server is there, but is busy or unwilling. A list would only add to its load.
func wasTurnedAway(err error) bool {
	return apierrors.IsTooManyRequests(err) || apierrors.IsForbidden(err) || errors.Is(err, errClosedAtOnce)
}

func (c *Cache[T]) list(ctx context.Context) (Objects, error) {
	asked, items := time.Now(), map[string]item[T]{}
	objects, err := c.options.Open(ctx)
	if err != nil {
		return objects, err
	}
	version, err := objects.each(ctx, func(object runtime.Object) error {
		key, it := c.itemOf(object)
		items[key] = it
		return nil
	})
	if err == nil { // A part of a list is never taken for the truth.
		c.replace(items, health{version: version, asked: asked, confirmed: asked})
	}
	return objects, err
}

// watch returns nil if the API server has ended the watch in time.
func (c *Cache[T]) watch(ctx context.Context, objects Objects, resumes bool, backoff *wait.Backoff) error {
	if resumes {
		if latest, err := objects.version(ctx); err != nil {
			return err
		} else if latest < c.Version() {
			return ErrWentBack
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, c.options.Period+watchSlack, errSilent)
	defer cancel()
	w, err := objects.watch(ctx, c.checkup().version, c.options.Period)
	if err != nil {
		return err
	}
	defer w.Stop()
	for proven, ifClosed := time.After(provenAfter), errClosedAtOnce; ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-proven:
			*backoff, ifClosed = Backoff(), nil
			c.note(func(h *health) { h.err, h.failingSince = nil, time.Time{} })
		case event, open := <-w.ResultChan():
			if !open {
				return cmp.Or(context.Cause(ctx), ifClosed)
			}
			if err := c.apply(event); err != nil {
				return err
			}
		}
	}
}

func (c *Cache[T]) apply(event watch.Event) error {
	object, isObject := event.Object.(metav1.Object)
	if event.Type == watch.Error || !isObject {
		return apierrors.FromObject(event.Object)
	}
	c.note(func(h *health) { h.version = object.GetResourceVersion() })
	if event.Type != watch.Bookmark {
		c.change(event.Object, event.Type == watch.Deleted, func(*T) bool { return true })
	}
	return nil
}

// fail notes a failure, and pauses before the next try. A kind that has gone gets no grace.
func (c *Cache[T]) fail(ctx context.Context, err error, asked time.Time, backoff *wait.Backoff) {
	if ctx.Err() != nil {
		return
	}
	c.note(func(h *health) {
		h.asked, h.failingSince = asked, cmp.Or(h.failingSince, time.Now())
		if h.err != nil || time.Since(h.failingSince) >= Grace || apierrors.IsNotFound(err) {
			h.err = err
		}
	})
	if c.options.Failed != nil {
		c.options.Failed(err)
	}
	c.news.Notify()
	Sleep(ctx, backoff.Step())
}

func (c *Cache[T]) note(change func(*health)) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	was := c.health.err
	change(&c.health)
	is := c.health.err
	c.mu.Unlock()
	if (was == nil) != (is == nil) || errors.Is(was, ErrUnread) {
		c.tell(nil, nil)
	}
}

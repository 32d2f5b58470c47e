package watches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// lookPeriod is how often a cluster that has no Karpenter is asked again.
const lookPeriod = 5 * time.Second

// Pools follows Karpenter's NodePools, wherever that kind exists.
type Pools struct {
	start func()
	wake  kube.Signal
	// changed is told when an answer may have changed for any node.
	changed func()
	// missed is whether some node's pool was asked for, and was not known.
	missed atomic.Bool

	mu    sync.RWMutex
	pools PoolList
	err   error
	// absentAt is when the cluster last said that it has no such kind. It is the zero time if it has.
	absentAt time.Time
}

// NewPools returns a Pools that reads nothing until Refresh is called. Its watch ends with ctx.
func NewPools(ctx context.Context, config *rest.Config, changed func()) *Pools {
	s := &Pools{wake: kube.NewSignal(), changed: changed, err: ErrUnread}
	s.start = sync.OnceFunc(func() { go s.run(ctx, dynamic.NewForConfigOrDie(config)) }) // The same config has made a client before.
	return s
}

// Refresh makes sure that no answer from now on overlooks a Karpenter that has just been installed.
func (s *Pools) Refresh() {
	s.start()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.absentAt.IsZero() {
		s.absentAt, s.err = time.Time{}, ErrUnread
		s.wake.Raise()
	}
}

// Await returns all pools, once the cluster has answered or ctx has ended.
func (s *Pools) Await(ctx context.Context) (PoolList, error) {
	for {
		s.mu.RLock()
		pools, err := s.pools, s.err
		s.mu.RUnlock()
		if !errors.Is(err, ErrUnread) || !kube.Sleep(ctx, 2*time.Millisecond) {
			return pools, err
		}
	}
}

// Of implements [planner.NodePools].
func (s *Pools) Of(node *corev1.Node) (planner.Pool, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	// Karpenter may have been installed since, and have made this node. Its creation is rounded down to a second.
	tooNew := !s.absentAt.IsZero() && node.CreationTimestamp.Add(time.Second).After(s.absentAt)
	if s.err != nil || tooNew {
		s.missed.Store(true)
		return planner.Pool{}, cmp.Or(s.err, ErrUnread)
	}
	return s.pools.Of(node)
}

// Problem says why the pools cannot be read, if some node is of one. Otherwise it is nil.
func (s *Pools) Problem() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.err == nil || errors.Is(s.err, ErrUnread) || !s.missed.Load() {
		return nil
	}
	return fmt.Errorf("no taint is taken off Karpenter's nodes, because its NodePools cannot be read: %w", s.err)
}

func (s *Pools) run(ctx context.Context, client dynamic.Interface) {
	for running := true; running; running = s.wake.Wait(ctx, lookPeriod) {
		asked := time.Now()
		switch served, err := findPools(ctx, client); {
		case err == nil:
			following, kindGone := context.WithCancel(ctx)
			kube.Follow(following, served, metav1.ListOptions{}, poolMirror{s, kindGone})
			kindGone()
			s.wake.Raise()
		case apierrors.IsNotFound(err):
			s.store(nil, asked)
		default:
			s.fail(err)
		}
	}
}

func findPools(ctx context.Context, client dynamic.Interface) (served dynamic.ResourceInterface, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	for _, version := range []string{"v1", "v1beta1"} {
		served = client.Resource(schema.GroupVersionResource{Group: "karpenter.sh", Version: version, Resource: "nodepools"})
		_, err = served.List(ctx, metav1.ListOptions{Limit: 1})
		if !apierrors.IsNotFound(err) {
			break
		}
	}
	return served, err
}

// store takes over the list, which is handed out and so never changed.
func (s *Pools) store(pools PoolList, absentAt time.Time) {
	s.mu.Lock()
	differs := !reflect.DeepEqual(pools, s.pools)
	s.pools, s.err, s.absentAt = pools, nil, absentAt
	s.mu.Unlock()
	if missed := s.missed.Swap(false); missed || differs {
		s.changed()
	}
}

// fail leaves in use the pools that have been read. They seldom change, and all that they do is spare a taint.
func (s *Pools) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		s.err = err
	}
}

type poolMirror struct {
	set      *Pools
	kindGone func()
}

// Trim leaves out what changes with every node. A field of another shape reads as empty.
func (poolMirror) Trim(object runtime.Object) (pool NodePool) {
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.(*unstructured.Unstructured).Object, &pool) //nolint:errcheck // A dynamic client gives nothing else.
	pool.ObjectMeta = metav1.ObjectMeta{Name: pool.Name}
	return pool
}

func poolsByName(a, b NodePool) int { return strings.Compare(a.Name, b.Name) }

func (m poolMirror) Replace(all []NodePool) {
	slices.SortFunc(all, poolsByName)
	m.set.store(all, time.Time{})
}

func (m poolMirror) Put(pool NodePool)    { m.Replace(append(m.without(pool), pool)) }
func (m poolMirror) Delete(pool NodePool) { m.Replace(m.without(pool)) }

// without needs no lock, since only this goroutine writes the pools.
func (m poolMirror) without(pool NodePool) PoolList {
	return slices.DeleteFunc(slices.Clone(m.set.pools), func(other NodePool) bool { return other.Name == pool.Name })
}

func (m poolMirror) Health(err error) {
	if apierrors.IsNotFound(err) {
		m.kindGone()
	} else if err != nil {
		m.set.fail(err)
	}
}

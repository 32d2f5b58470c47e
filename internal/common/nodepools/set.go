package nodepools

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

// ErrUnread is the answer until the cluster has said whether it has NodePools.
var ErrUnread = errors.New("they have not been read yet")

// Set follows the cluster's NodePools.
type Set struct {
	start func()
	wake  kube.Signal
	// changed is told when an answer may have changed for any node.
	changed func()
	// missed is whether some node's pool was asked for, and was not known.
	missed atomic.Bool

	mu    sync.RWMutex
	pools List
	err   error
	// absentAt is when the cluster last said that it has no such kind. It is the zero time if it has.
	absentAt time.Time
}

// NewSet returns a Set that reads nothing until Refresh is called. Its watch ends with ctx.
func NewSet(ctx context.Context, config *rest.Config, changed func()) *Set {
	s := &Set{wake: kube.NewSignal(), changed: changed, err: ErrUnread}
	s.start = sync.OnceFunc(func() { go s.run(ctx, dynamic.NewForConfigOrDie(config)) }) // The same config has made a client before.
	return s
}

// Refresh makes sure that no answer from now on overlooks a Karpenter that has just been installed.
func (s *Set) Refresh() {
	s.start()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.absentAt.IsZero() {
		s.absentAt, s.err = time.Time{}, ErrUnread
		s.wake.Raise()
	}
}

// Await returns all pools, once the cluster has answered or ctx has ended.
func (s *Set) Await(ctx context.Context) (List, error) {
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
func (s *Set) Of(node *corev1.Node) (planner.Pool, error) {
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
func (s *Set) Problem() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.err == nil || errors.Is(s.err, ErrUnread) || !s.missed.Load() {
		return nil
	}
	return fmt.Errorf("no taint is taken off Karpenter's nodes, because its NodePools cannot be read: %w", s.err)
}

func (s *Set) run(ctx context.Context, client dynamic.Interface) {
	for running := true; running; running = s.wake.Wait(ctx, lookPeriod) {
		asked := time.Now()
		switch served, err := find(ctx, client); {
		case err == nil:
			following, kindGone := context.WithCancel(ctx)
			kube.Follow(following, served, metav1.ListOptions{}, mirror{s, kindGone})
			kindGone()
			s.wake.Raise()
		case apierrors.IsNotFound(err):
			s.store(nil, asked)
		default:
			s.fail(err)
		}
	}
}

func find(ctx context.Context, client dynamic.Interface) (served dynamic.ResourceInterface, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	for _, version := range []string{"v1", "v1beta1"} {
		served = client.Resource(schema.GroupVersionResource{Group: "karpenter.sh", Version: version, Resource: "nodepools"})
		if _, err = served.List(ctx, metav1.ListOptions{Limit: 1}); !apierrors.IsNotFound(err) {
			break
		}
	}
	return served, err
}

// store takes over the list, which is handed out and so never changed.
func (s *Set) store(pools List, absentAt time.Time) {
	s.mu.Lock()
	differs := !reflect.DeepEqual(pools, s.pools)
	s.pools, s.err, s.absentAt = pools, nil, absentAt
	s.mu.Unlock()
	if missed := s.missed.Swap(false); missed || differs {
		s.changed()
	}
}

// fail leaves in use the pools that have been read. They seldom change, and all that they do is spare a taint.
func (s *Set) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		s.err = err
	}
}

type mirror struct {
	set      *Set
	kindGone func()
}

// Trim leaves out what changes with every node. A field of another shape reads as empty.
func (mirror) Trim(object runtime.Object) (pool NodePool) {
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.(*unstructured.Unstructured).Object, &pool) //nolint:errcheck // A dynamic client gives nothing else.
	pool.ObjectMeta = metav1.ObjectMeta{Name: pool.Name}
	return pool
}

func byName(a, b NodePool) int { return strings.Compare(a.Name, b.Name) }

func (m mirror) Replace(all []NodePool) {
	slices.SortFunc(all, byName)
	m.set.store(all, time.Time{})
}

func (m mirror) Put(pool NodePool)    { m.Replace(append(m.without(pool), pool)) }
func (m mirror) Delete(pool NodePool) { m.Replace(m.without(pool)) }

// without needs no lock, since only this goroutine writes the pools.
func (m mirror) without(pool NodePool) List {
	return slices.DeleteFunc(slices.Clone(m.set.pools), func(other NodePool) bool { return other.Name == pool.Name })
}

func (m mirror) Health(err error) {
	if apierrors.IsNotFound(err) {
		m.kindGone()
	} else if err != nil {
		m.set.fail(err)
	}
}

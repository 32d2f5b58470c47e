package watches

import (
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

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Pools follows Karpenter's NodePools, wherever that kind exists.
type Pools struct {
	cache *kube.Cache[NodePool]
	start func()
	// refreshed is when Refresh was last called.
	refreshed atomic.Pointer[time.Time]
	// missed is whether some node's pool was asked for, and was not known.
	missed atomic.Bool
}

// NewPools returns a Pools that reads nothing until Refresh is called. Its watch ends with ctx.
// changed is told when an answer may have changed for any node.
func NewPools(ctx context.Context, config *rest.Config, changed func()) *Pools {
	s := &Pools{}
	// The same config has made a client before.
	client := sync.OnceValue(func() dynamic.Interface { return dynamic.NewForConfigOrDie(config) })
	s.refreshed.Store(&time.Time{})
	s.cache = kube.NewCache(trimPool, kube.CacheOptions[NodePool]{
		Open: func(ctx context.Context) (kube.Objects, error) { return findPools(ctx, client()) },
		Changed: func(old, now *NodePool) {
			listed := old == nil && now == nil && s.cache.Listed()
			if listed || !reflect.DeepEqual(old, now) {
				changed()
			}
		},
		Failed: func(err error) {
			if apierrors.IsNotFound(err) && s.missed.Swap(false) {
				changed()
			}
		},
	})
	s.start = sync.OnceFunc(func() { go s.cache.Run(ctx) })
	return s
}

// Refresh makes sure that no answer from now on overlooks a Karpenter that has just been installed.
func (s *Pools) Refresh() {
	s.start()
	if apierrors.IsNotFound(s.cache.Err()) {
		s.refreshed.Store(new(time.Now()))
		s.cache.Relist()
	}
}

// known returns nil if the pools are known as of some time. Pools that have been read stay in
// use through a failure: they seldom change, and all that they do is spare a taint.
func (s *Pools) known(asOf time.Time) (exist bool, _ error) {
	asked := s.cache.Asked()
	switch err := s.cache.Err(); {
	case apierrors.IsNotFound(err) && asked.Before(times.Latest(asOf, *s.refreshed.Load())):
		return false, kube.ErrUnread
	case apierrors.IsNotFound(err):
		return false, nil
	case s.cache.Listed():
		return true, nil
	default:
		return false, err
	}
}

// Await returns all pools, once the cluster has answered or ctx has ended.
func (s *Pools) Await(ctx context.Context) (pools PoolList, err error) {
	var exist bool
	s.cache.Await(ctx, func() bool {
		exist, err = s.known(time.Time{})
		return !errors.Is(err, kube.ErrUnread)
	})
	if exist {
		pools = slices.SortedFunc(s.cache.All, func(a, b NodePool) int { return strings.Compare(a.Name, b.Name) })
	}
	return pools, err
}

// Of implements [planner.NodePools].
func (s *Pools) Of(node *corev1.Node) (planner.Pool, error) {
	// Karpenter may have been installed just now, and have made this node. Its creation is rounded down to a second.
	exist, err := s.known(node.CreationTimestamp.Add(time.Second))
	if err != nil {
		s.missed.Store(true)
	}
	if pool, found := s.cache.Get(node.Labels[taint.KarpenterPoolLabel]); found && exist {
		return PoolList{pool}.Of(node)
	}
	return planner.Pool{}, err
}

// Problem says why the pools cannot be read, if some node is of one. Otherwise it is nil.
func (s *Pools) Problem() error {
	_, err := s.known(time.Time{})
	if err == nil || errors.Is(err, kube.ErrUnread) || !s.missed.Load() {
		return nil
	}
	return fmt.Errorf("no taint is taken off Karpenter's nodes, because its NodePools cannot be read: %w", err)
}

func findPools(ctx context.Context, client dynamic.Interface) (pools kube.Objects, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	for _, version := range []string{"v1", "v1beta1"} {
		served := client.Resource(schema.GroupVersionResource{
			Group: "karpenter.sh", Version: version, Resource: "nodepools",
		})
		_, err = served.List(ctx, metav1.ListOptions{Limit: 1})
		if !apierrors.IsNotFound(err) {
			return kube.Select(served, metav1.ListOptions{}), err
		}
	}
	return pools, err
}

// trimPool leaves out what changes with every node. A field of another shape reads as empty.
func trimPool(object *unstructured.Unstructured) (pool NodePool) {
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pool)
	pool.ObjectMeta = metav1.ObjectMeta{Name: pool.Name}
	return pool
}

// NodePool is what is needed of Karpenter's.
type NodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Taints        []corev1.Taint                   `json:"taints"`
				StartupTaints []corev1.Taint                   `json:"startupTaints"`
				Requirements  []corev1.NodeSelectorRequirement `json:"requirements"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// PoolList is NodePools that are all known. It implements [planner.NodePools].
type PoolList []NodePool

// Of implements [planner.NodePools].
func (l PoolList) Of(node *corev1.Node) (planner.Pool, error) {
	for i := range l {
		if l[i].Name == node.Labels[taint.KarpenterPoolLabel] {
			spec := &l[i].Spec.Template.Spec
			return planner.Pool{Taints: spec.Taints, StartupTaints: spec.StartupTaints}, nil
		}
	}
	return planner.Pool{}, nil
}

package server

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/metadata"

	"github.com/taintkeeper/taintkeeper/internal/cluster/nodecache"
	"github.com/taintkeeper/taintkeeper/policy"
)

// etcd has one node, and would take a delay to say so.
type etcd struct {
	metadata.ResourceInterface
	stored metav1.ObjectMeta
	delay  time.Duration
	err    error
	reads  atomic.Int64
}

func (e *etcd) Get(ctx context.Context, _ string, _ metav1.GetOptions, _ ...string) (*metav1.PartialObjectMetadata, error) {
	e.reads.Add(1)
	if deadline, set := ctx.Deadline(); set && time.Until(deadline) < e.delay {
		return nil, context.DeadlineExceeded
	}
	return &metav1.PartialObjectMetadata{ObjectMeta: e.stored}, e.err
}

func version(n string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: "n", UID: "u", ResourceVersion: n}
}

func stalenessOf(t *testing.T, e *etcd, cached string) *staleness {
	cache := nodecache.New(fake.NewClientset(&corev1.Node{ObjectMeta: version(cached)}).CoreV1().Nodes(), func(string) {}, func(error) {})
	cache.Use(policy.None())
	go cache.Run(t.Context())
	synctest.Wait()
	return &staleness{nodes: e, cache: cache}
}

func TestWhetherADenialIsOfAReplacedVersion(t *testing.T) {
	anew := metav1.ObjectMeta{Name: "n", UID: "another", ResourceVersion: "6"}
	for name, c := range map[string]struct {
		etcd   *etcd
		cached string
		stale  bool
		reads  int64
	}{
		"the version is the stored one":           {&etcd{stored: version("5")}, "5", false, 1},
		"only etcd has a later one":               {&etcd{stored: version("6")}, "5", true, 1},
		"the cache has, which spares the read":    {&etcd{stored: version("6")}, "6", true, 0},
		"the node was registered anew":            {&etcd{stored: anew}, "5", false, 1},
		"a read that fails hides no denial":       {&etcd{stored: version("6"), err: errors.New("down")}, "5", false, 1},
		"nor does one that would take too long":   {&etcd{stored: version("6"), delay: time.Second}, "5", false, 1},
		"but one that takes a while is heard out": {&etcd{stored: version("6"), delay: 300 * time.Millisecond}, "5", true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := stalenessOf(t, c.etcd, c.cached)
				require.Equal(t, c.stale, s.replaced(&corev1.Node{ObjectMeta: version("5")})())
				require.Equal(t, c.reads, c.etcd.reads.Load())
			})
		})
	}
}

func TestTheTwoCallsOfAWriteShareOneReadAndTheNextWriteHasItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, node := &etcd{stored: version("5")}, &corev1.Node{ObjectMeta: version("5")}
		s := stalenessOf(t, e, "5")
		s.replaced(node) // The mutating call only starts the read.
		require.False(t, s.replaced(node)())
		require.EqualValues(t, 1, e.reads.Load())

		e.stored = version("6")
		require.True(t, s.replaced(node)())

		e.stored = version("5")
		s.replaced(node) // No validating call follows this one.
		time.Sleep(time.Second)
		synctest.Wait()
		e.stored = version("6")
		require.True(t, s.replaced(node)())
	})
}

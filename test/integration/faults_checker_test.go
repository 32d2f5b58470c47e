package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// checker watches Nodes in etcd itself, so that it misses no stored version even
// while the API server restarts. It does not use the planner or read ledgers.
type checker struct {
	harness.H
	mu    sync.Mutex
	found []string
	nodes map[types.UID]*corev1.Node
	// rejoined holds the nodes that were at some time outside the gpu pool and untainted.
	rejoined map[types.UID]bool
	versions int
	revision uint64
	// evicted holds, for each running node that got NoExecute, a time before it did.
	evicted []time.Time
	// clock holds times at which etcd had not yet passed a revision.
	clock []reading
}

type reading struct {
	at       time.Time
	revision uint64
}

func newChecker(h harness.H) *checker {
	c := &checker{H: h, nodes: map[types.UID]*corev1.Node{}, rejoined: map[types.UID]bool{}}
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{h.EtcdURL()}, Logger: zap.NewNop()})
	h.Must(err)
	h.T.Cleanup(func() { _ = etcd.Close() })
	changes := etcd.Watch(context.Background(), "/registry/minions/", clientv3.WithPrefix(), clientv3.WithRev(1))
	go func() {
		for range time.Tick(20 * time.Millisecond) {
			at := time.Now()
			reply, err := etcd.Get(h.T.Context(), "clock")
			if err != nil {
				return
			}
			c.mu.Lock()
			c.clock = append(c.clock, reading{at, uint64(reply.Header.Revision)})
			c.mu.Unlock()
		}
	}()
	go func() {
		for batch := range changes {
			for _, event := range batch.Events {
				var node corev1.Node
				if event.Type == clientv3.EventTypeDelete {
					continue
				} else if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(event.Kv.Value, nil, &node); err != nil {
					c.violate("cannot decode %s: %v", event.Kv.Key, err)
				}
				for _, violation := range c.check(&node, uint64(event.Kv.ModRevision)) {
					c.violate("node %s at revision %d %s", node.Name, event.Kv.ModRevision, violation)
				}
			}
		}
	}()
	return c
}

func (c *checker) check(node *corev1.Node, revision uint64) (violations []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, now := c.nodes[node.UID], harness.TaintsOf(node)
	c.nodes[node.UID], c.revision, c.versions = node, revision, c.versions+1
	c.rejoined[node.UID] = c.rejoined[node.UID] || node.Labels["pool"] != "gpu" && !slices.Contains(now, gpu)
	if value := node.Annotations[controllerTaint]; value != "" && !slices.Contains(now, controllerTaint+"="+value+":PreferNoSchedule") {
		violations = append(violations, "lost another controller's taint")
	}
	if !c.rejoined[node.UID] && !slices.Contains(now, gpu) && !cluster.Closed(node) {
		violations = append(violations, "is open without its taint")
	}
	if old == nil {
		return violations
	}
	before := harness.TaintsOf(old)
	for _, text := range before {
		if (text == gpu || strings.HasPrefix(text, "late-")) && !slices.Contains(now, text) {
			violations = append(violations, "lost protected taint "+text)
		}
	}
	// A node that is being finished gets its NoExecute at once.
	finishing := cluster.Closed(old) && len(harness.LedgerOf(old)) == 0
	if !finishing && slices.ContainsFunc(now, func(text string) bool {
		return strings.HasPrefix(text, "example.com/evict") && !slices.Contains(before, text)
	}) {
		// The gap is measured from before the earlier write to after this one, so a slow watch cannot shorten it.
		if n := len(c.evicted); n > 0 && time.Since(c.evicted[n-1]) < evictionInterval {
			violations = append(violations, fmt.Sprint("got NoExecute only ", time.Since(c.evicted[n-1]), " after another"))
		}
		var earlier time.Time
		for _, r := range c.clock {
			if r.revision < revision {
				earlier = r.at
			}
		}
		c.evicted = append(c.evicted, earlier)
	}
	return violations
}

func (c *checker) violate(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.found = append(c.found, fmt.Sprintf(format, args...))
}

func (c *checker) violations() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.found)
}

func (c *checker) evictions() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.evicted)
}

// catchUp waits until the checker has seen the nodes as they are now.
func (c *checker) catchUp() {
	var latest uint64
	for _, node := range c.Nodes() {
		latest = max(latest, kube.Revision(&node))
	}
	harness.Eventually(c.H, true, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.revision >= latest
	})
}

// checkPods requires that no ordinary pod was bound. Each could only have gone to
// a node that was born in the gpu pool, which is gated until it is tainted. The
// exception is one that left the pool while gated: its kubelet may bring it back
// before backfill follows.
func (c *checker) checkPods() {
	pods, err := c.Client.CoreV1().Pods("default").List(c.T.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName!="})
	c.Must(err)
	require.NotEmpty(c.T, pods.Items, "the scheduler bound nothing")
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range pods.Items {
		if p.Spec.NodeSelector["pool"] == "gpu" && !c.rejoined[types.UID(p.Spec.NodeSelector["uid"])] {
			c.found = append(c.found, "an ordinary pod was bound to "+p.Spec.NodeName)
		}
	}
}

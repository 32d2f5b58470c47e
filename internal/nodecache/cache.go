// Package nodecache holds the cluster's Nodes in little memory.
//
// A node is kept as protobuf, which is a quarter of the size of its structs and
// gives the garbage collector nothing to scan. managedFields is dropped, since
// nothing may read it, and so is status.images unless the policy does read it.
package nodecache

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

const imagesPath = "status.images"

// Cache follows all Nodes.
type Cache struct {
	nodes kube.Collection[*corev1.NodeList]

	mu      sync.RWMutex
	entries map[string]*entry // nil until the first list
	images  bool              // whether the entries have status.images
	policy  *policy.Policy
	relist  context.CancelFunc
	changed func(name string)
}

type entry struct {
	name         string
	uid          types.UID
	revision     uint64
	rest, status []byte
}

// New returns an empty Cache.
func New(nodes kube.Collection[*corev1.NodeList]) *Cache {
	return &Cache{nodes: nodes, policy: policy.None(), relist: func() {}, changed: func(string) {}}
}

// Run follows the Nodes until ctx ends, and tells failed of each error.
func (c *Cache) Run(ctx context.Context, failed func(error)) {
	kube.Retry(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		c.mu.Lock()
		c.relist = cancel
		m := mirror{cache: c, images: c.policy.Reads(imagesPath)}
		c.mu.Unlock()
		if err := kube.Reflect(ctx, c.nodes, metav1.ListOptions{}, m); ctx.Err() == nil {
			return err
		}
		return nil
	}, failed)
}

// Use makes the cache hold what the policy reads, and tell of changes to it.
func (c *Cache) Use(p *policy.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.Reads(imagesPath) != c.policy.Reads(imagesPath) {
		c.relist()
	}
	c.policy = p
}

// Serves reports whether the cache holds all that the policy reads of every node.
func (c *Cache) Serves(p *policy.Policy) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries != nil && (c.images || !p.Reads(imagesPath))
}

// OnChange names the one function that is told of a node that came, went, or
// changed in a way that the planner can see. The name is empty after a list.
func (c *Cache) OnChange(changed func(name string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed = changed
}

// Names returns the nodes' names in order.
func (c *Cache) Names() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Sorted(maps.Keys(c.entries))
}

// Get returns a fresh copy of as much of a node as the policy reads, or nil.
func (c *Cache) Get(name string, p *policy.Policy) *corev1.Node {
	c.mu.RLock()
	e := c.entries[name]
	c.mu.RUnlock()
	if e == nil {
		return nil
	}
	return e.node(p)
}

// Observe takes in the reply to a write, so that nothing is planned from the
// version before it while the watch catches up.
func (c *Cache) Observe(node *corev1.Node) {
	c.mu.RLock()
	m := mirror{cache: c, images: c.images}
	c.mu.RUnlock()
	m.put(m.Trim(node), func(old *entry) bool { return old != nil && old.uid == node.UID && c.images == m.images })
}

func (e *entry) node(p *policy.Policy) *corev1.Node {
	// These bytes came from Marshal, so they decode.
	var node corev1.Node
	_ = node.Unmarshal(e.rest)
	if p.Reads("status") {
		_ = node.Status.Unmarshal(e.status)
	}
	return &node
}

// mirror feeds the cache from one list and the watch that follows it.
type mirror struct {
	cache  *Cache
	images bool
}

func (m mirror) Trim(object runtime.Object) *entry {
	node := *object.(*corev1.Node) //nolint:errcheck // The collection is of Nodes.
	status := node.Status
	node.ManagedFields, node.Status = nil, corev1.NodeStatus{}
	if !m.images {
		status.Images = nil
	}
	// Generated Marshal methods fail only on a buffer of the wrong size.
	e := &entry{name: node.Name, uid: node.UID, revision: kube.Revision(&node)}
	e.rest, _ = node.Marshal()
	e.status, _ = status.Marshal()
	return e
}

func (m mirror) Replace(all []*entry) {
	entries := make(map[string]*entry, len(all))
	for _, e := range all {
		entries[e.name] = e
	}
	c := m.cache
	c.mu.Lock()
	c.entries, c.images = entries, m.images
	changed := c.changed
	c.mu.Unlock()
	changed("")
}

func (m mirror) Put(e *entry) { m.put(e, func(*entry) bool { return true }) }

func (m mirror) put(e *entry, wanted func(old *entry) bool) {
	c := m.cache
	c.mu.Lock()
	old, p, changed := c.entries[e.name], c.policy, c.changed
	if !wanted(old) || old != nil && e.revision != 0 && e.revision <= old.revision {
		c.mu.Unlock()
		return
	}
	c.entries[e.name] = e
	c.mu.Unlock()
	if old == nil || p.Distinguishes(old.node(p), e.node(p)) {
		changed(e.name)
	}
}

func (m mirror) Delete(e *entry) {
	c := m.cache
	c.mu.Lock()
	delete(c.entries, e.name)
	changed := c.changed
	c.mu.Unlock()
	changed(e.name)
}

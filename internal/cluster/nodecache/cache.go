// Package nodecache holds the cluster's Nodes in little memory.
//
// A node is kept as protobuf, which is a quarter of the size of its structs and
// gives the garbage collector nothing to scan. Of managedFields it keeps only who wrote
// the taints. It drops the large parts of the status that the policy does not read.
package nodecache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Cache follows all Nodes.
type Cache struct {
	entries *kube.Cache[*entry]
	// changed is told of a node that came, went, or changed in a way that the planner can see.
	// The name is empty after a list.
	changed func(name string)

	mu     sync.RWMutex
	policy *policy.Policy
	// wanted is what the policies read of a status.
	// lacking counts the entries by what they have dropped, and is nil before the first list.
	wanted  fields
	lacking map[fields]int
}

// New returns an empty Cache, which tells failed of each error.
func New(nodes corev1client.NodeInterface, changed func(name string), failed func(error)) *Cache {
	c := &Cache{policy: policy.None(), changed: changed}
	c.entries = kube.NewCache(c.trim, kube.CacheOptions[*entry]{
		Open: kube.Select(nodes, metav1.ListOptions{}).Open, Period: 10 * time.Second,
		Group: func(e *entry) string { return e.providerID }, Changed: c.entryChanged, Failed: failed,
	})
	return c
}

func (c *Cache) trim(node *corev1.Node) *entry {
	c.mu.RLock()
	wanted := c.wanted
	c.mu.RUnlock()
	return entryOf(*node, wanted)
}

func (c *Cache) entryChanged(old, now **entry) {
	p := c.count(old, now)
	switch either := cmp.Or(old, now); {
	case either == nil:
		c.changed("")
	case old == nil || now == nil || planner.Distinguishes(p, (*old).node(p), (*now).node(p)):
		c.changed((*either).name)
	}
}

// count keeps lacking up to date, and returns the policy.
func (c *Cache) count(old, now **entry) *policy.Policy {
	c.mu.Lock()
	defer c.mu.Unlock()
	var added fields
	if old == nil && now == nil && c.entries.Listed() {
		c.lacking = map[fields]int{}
		for e := range c.entries.All {
			c.lacking[e.dropped]++
			added |= e.dropped
		}
	}
	if old != nil {
		c.lacking[(*old).dropped]--
	}
	if now != nil {
		c.lacking[(*now).dropped]++
		added = (*now).dropped
	}
	if added&c.wanted != 0 { // An entry was trimmed for an earlier policy.
		c.entries.Relist()
	}
	return c.policy
}

// Run follows the Nodes until ctx ends.
func (c *Cache) Run(ctx context.Context) { c.entries.Run(ctx) }

// Err returns why the cache is not being kept up to date, or nil.
func (c *Cache) Err() error { return c.entries.Err() }

// Await waits until a condition on the cache holds, and reports whether it did before ctx ended.
func (c *Cache) Await(ctx context.Context, holds func() bool) bool {
	return c.entries.Await(ctx, holds)
}

// Use makes the cache hold what the policies read, and tell of changes to what the first one does.
func (c *Cache) Use(policies ...*policy.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := readBy(policies...)
	freesImages := c.wanted&^wanted&images != 0
	if freesImages || c.lacks(wanted&^c.wanted) {
		c.entries.Relist()
	}
	c.policy, c.wanted = policies[0], wanted
}

func (c *Cache) lacks(read fields) bool {
	for dropped, entries := range c.lacking {
		if entries > 0 && dropped&read != 0 {
			return true
		}
	}
	return false
}

// Serves reports whether the cache holds all that the policy reads of every node.
func (c *Cache) Serves(p *policy.Policy) bool {
	read := readBy(p)
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.lacking != nil && !c.lacks(read)
}

// WithProviderID returns the names of the nodes that have a provider ID. There is nearly always one.
func (c *Cache) WithProviderID(id string) (names []string) {
	for _, e := range c.entries.Group(id) {
		names = append(names, e.name)
	}
	return names
}

// Stamps returns each revision of the main policy that some ledger names, and the latest one of a team's policy.
func (c *Cache) Stamps() (revisions sets.Set[uint64], joined uint64) {
	revisions = sets.New[uint64]()
	for e := range c.entries.All {
		revisions.Insert(e.stamp.Revision)
		joined = max(joined, e.stamp.Joined)
	}
	return revisions, joined
}

// Names returns the nodes' names in order.
func (c *Cache) Names() (names []string) {
	for e := range c.entries.All {
		names = append(names, e.name)
	}
	slices.Sort(names)
	return names
}

// Any returns the name of some node, or "".
func (c *Cache) Any() string { return cmp.Or(c.entries.Any(), &entry{}).name }

// Get returns a fresh copy of as much of a node as the policy reads, or nil.
func (c *Cache) Get(name string, p *policy.Policy) *corev1.Node {
	if e, found := c.entries.Get(name); found {
		return e.node(p)
	}
	return nil
}

// Replaced reports whether the cache holds a later version of the node.
func (c *Cache) Replaced(node *corev1.Node) bool {
	e, found := c.entries.Get(node.Name)
	return found && e.uid == node.UID && e.revision > kube.Revision(node)
}

// Observe takes in the reply to a write or, with gone set, the API server's word that the node
// no longer exists. Nothing is then planned from an earlier version while the watch catches up.
func (c *Cache) Observe(node *corev1.Node, gone bool) {
	c.entries.Observe(node, gone, func(e *entry) bool { return e.uid == node.UID })
}

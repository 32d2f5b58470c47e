// Package nodecache holds the cluster's Nodes in little memory.
//
// A node is kept as protobuf, which is a quarter of the size of its structs and
// gives the garbage collector nothing to scan. Of managedFields it keeps only who wrote
// the taints. It drops the large parts of the status that the policy does not read.
package nodecache

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// checkPeriod is how often the cache makes sure that it is not ahead of the API server.
const checkPeriod = 10 * time.Second

// Cache follows all Nodes.
type Cache struct {
	nodes corev1client.NodeInterface
	// changed is told of a node that came, went, or changed in a way that the planner can see.
	// The name is empty after a list.
	changed func(name string)

	mu      sync.RWMutex
	entries map[string]*entry // nil until the first list
	// byProviderID holds the names of the nodes that have one. There is nearly always one name.
	byProviderID map[string][]string
	// wanted is what the policies read of a status. lacking counts the entries by what they have dropped.
	wanted  fields
	lacking map[fields]int
	policy  *policy.Policy
	relist  context.CancelFunc
	// listing is whether a list has been asked for, and has not ended.
	listing bool
	err     error
}

type entry struct {
	name, providerID string
	uid              types.UID
	// revision is the node's resourceVersion, and ledgerRevision that of the policy in its ledger.
	revision, ledgerRevision uint64
	// ledgerJoined is that of the latest team's policy in its ledger.
	ledgerJoined uint64
	rest, status []byte
	// labels is as kubectl writes them. Decoding them from protobuf would be most of the cost of a node.
	labels  string
	dropped fields
}

// New returns an empty Cache.
func New(nodes corev1client.NodeInterface, changed func(name string)) *Cache {
	return &Cache{nodes: nodes, policy: policy.None(), relist: func() {}, changed: changed}
}

// Run follows the Nodes until ctx ends, and tells failed of each error.
func (c *Cache) Run(ctx context.Context, failed func(error)) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		for kube.Sleep(ctx, checkPeriod) {
			if c.aheadOfTheServer(ctx) {
				c.Relist()
			}
		}
	})
	for ctx.Err() == nil {
		following, cancel := context.WithCancel(ctx)
		c.mu.Lock()
		c.relist, c.listing = cancel, true
		c.mu.Unlock()
		kube.Follow(following, c.nodes, metav1.ListOptions{}, mirror{c, failed})
		cancel()
	}
}

// aheadOfTheServer reports whether the cache holds a version that the API server does
// not. That is so after a restore of etcd, and the watch then brings nothing.
func (c *Cache) aheadOfTheServer(ctx context.Context) bool {
	var latest entry
	c.mu.RLock()
	for _, e := range c.entries {
		if e.revision > latest.revision {
			latest = *e
		}
	}
	listing := c.listing
	c.mu.RUnlock()
	if latest.name == "" || listing {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, checkPeriod)
	defer cancel()
	node, err := c.nodes.Get(ctx, latest.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) { // A watch that works brings the deletion.
		return kube.Sleep(ctx, time.Second) && c.Get(latest.name, policy.None()) != nil
	}
	return err == nil && kube.Revision(node) < latest.revision
}

// Relist makes the cache read all nodes again. It answers from what it holds meanwhile.
func (c *Cache) Relist() {
	c.mu.RLock()
	defer c.mu.RUnlock()
	c.relist()
}

// Err returns why the cache is not being kept up to date, or nil.
func (c *Cache) Err() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.err
}

// Use makes the cache hold what the policies read, and tell of changes to what the first one does.
func (c *Cache) Use(policies ...*policy.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := readBy(policies...)
	freesImages := c.wanted&^wanted&images != 0
	if freesImages || c.lacks(wanted&^c.wanted) {
		c.relist()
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
	return c.entries != nil && !c.lacks(read)
}

// WithProviderID returns the names of the nodes that have a provider ID.
func (c *Cache) WithProviderID(id string) []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.byProviderID[id])
}

// LedgerRevisions returns each revision of the policy that some ledger names.
func (c *Cache) LedgerRevisions() []uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all := sets.New[uint64]()
	for _, e := range c.entries {
		all.Insert(e.ledgerRevision)
	}
	return sets.List(all)
}

// LatestJoined returns the latest revision of a team's policy that some ledger names.
func (c *Cache) LatestJoined() (latest uint64) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, e := range c.entries {
		latest = max(latest, e.ledgerJoined)
	}
	return latest
}

// Names returns the nodes' names in order.
func (c *Cache) Names() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Sorted(maps.Keys(c.entries))
}

// Any returns the name of some node, or "".
func (c *Cache) Any() string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for name := range c.entries {
		return name
	}
	return ""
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

// Replaced reports whether the cache holds a later version of the node.
func (c *Cache) Replaced(node *corev1.Node) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	e := c.entries[node.Name]
	return e != nil && e.uid == node.UID && e.revision > kube.Revision(node)
}

// Observe takes in the reply to a write, so that nothing is planned from the
// version before it while the watch catches up.
func (c *Cache) Observe(node *corev1.Node) {
	m := mirror{cache: c}
	m.put(m.Trim(node), func(old *entry) bool { return old != nil && old.uid == node.UID })
}

// Forget drops a node that the API server says is gone, while the watch catches up.
func (c *Cache) Forget(node *corev1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[node.Name]; e != nil && e.uid == node.UID {
		c.remove(node.Name)
	}
}

func (e *entry) node(p *policy.Policy) *corev1.Node {
	// These bytes came from Marshal, so they decode.
	var node corev1.Node
	_ = node.Unmarshal(e.rest)
	node.Labels = splitLabels(e.labels)
	if p.Reads.Has("status") {
		_ = node.Status.Unmarshal(e.status)
	}
	return &node
}

// splitLabels copies no text. The API server lets no label have a comma or an equals sign.
func splitLabels(text string) map[string]string {
	if text == "" {
		return nil
	}
	all := make(map[string]string, strings.Count(text, ",")+1)
	for label := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(label, "=")
		all[key] = value
	}
	return all
}

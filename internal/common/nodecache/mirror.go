package nodecache

import (
	"slices"

	"github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// mirror feeds the cache from one list and the watch that follows it.
type mirror struct {
	cache  *Cache
	failed func(error)
}

func (m mirror) Trim(object runtime.Object) *entry {
	node := *object.(*corev1.Node) //nolint:errcheck // The collection is of Nodes.
	m.cache.mu.RLock()
	wanted := m.cache.wanted
	m.cache.mu.RUnlock()
	status, dropped := trimStatus(node.Status, wanted)
	node.ManagedFields, node.Status = taint.Writers(node.ManagedFields), corev1.NodeStatus{}
	// Every version of the ledger has this field, and one that cannot be read has no revision.
	var stamp struct {
		Revision uint64 `json:"revision"`
		Joined   uint64 `json:"joined"`
	}
	if text, ok := node.Annotations[names.Ledger]; ok {
		_ = json.Unmarshal([]byte(text), &stamp)
	}
	// Generated Marshal methods fail only on a buffer of the wrong size.
	e := &entry{name: node.Name, providerID: node.Spec.ProviderID, uid: node.UID, revision: kube.Revision(&node), ledgerRevision: stamp.Revision, dropped: dropped}
	e.ledgerJoined = stamp.Joined
	e.labels = labels.Set(node.Labels).String()
	node.Labels = nil
	e.rest, _ = node.Marshal()
	e.status, _ = status.Marshal()
	return e
}

func (m mirror) Replace(all []*entry) {
	c := m.cache
	c.mu.Lock()
	c.listing = false
	c.entries, c.byProviderID, c.lacking = make(map[string]*entry, len(all)), map[string][]string{}, map[fields]int{}
	for _, e := range all {
		c.add(e)
	}
	c.mu.Unlock()
	c.changed("")
}

func (m mirror) Put(e *entry) { m.put(e, func(*entry) bool { return true }) }

func (m mirror) put(e *entry, wanted func(old *entry) bool) {
	c := m.cache
	c.mu.Lock()
	old, p := c.entries[e.name], c.policy
	// The reply to a write can be ahead of the watch.
	outdated := old != nil && e.revision != 0 && e.revision <= old.revision
	if outdated || !wanted(old) {
		c.mu.Unlock()
		return
	}
	c.remove(e.name)
	c.add(e)
	c.mu.Unlock()
	if old == nil || planner.Distinguishes(p, old.node(p), e.node(p)) {
		c.changed(e.name)
	}
}

func (m mirror) Delete(e *entry) {
	c := m.cache
	c.mu.Lock()
	c.remove(e.name)
	c.mu.Unlock()
	c.changed(e.name)
}

func (m mirror) Health(err error) {
	m.cache.mu.Lock()
	m.cache.err = err
	m.cache.mu.Unlock()
	if err != nil {
		m.failed(err)
	}
}

func (c *Cache) add(e *entry) {
	c.entries[e.name] = e
	c.lacking[e.dropped]++
	if e.dropped&c.wanted != 0 { // It was trimmed for an earlier policy.
		c.relist()
	}
	if e.providerID != "" {
		c.byProviderID[e.providerID] = append(c.byProviderID[e.providerID], e.name)
	}
}

func (c *Cache) remove(name string) {
	old := c.entries[name]
	if old == nil {
		return
	}
	delete(c.entries, name)
	c.lacking[old.dropped]--
	if old.providerID == "" {
		return
	}
	others := slices.DeleteFunc(c.byProviderID[old.providerID], func(other string) bool { return other == name })
	c.byProviderID[old.providerID] = others
	if len(others) == 0 {
		delete(c.byProviderID, old.providerID)
	}
}

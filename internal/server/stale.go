package server

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/taintkeeper/taintkeeper/internal/cluster/nodecache"
)

const (
	// staleWait bounds how long a denial waits to learn whether it is stale. Past it, the node cache answers.
	staleWait = 500 * time.Millisecond
	// callGap is how long after the mutating call of a write its validating call is expected.
	callGap = 100 * time.Millisecond
)

// staleness finds out whether a denial is of an old copy of a Node. The node cache cannot always
// tell: it is fed from the API server's own cache, which is where that old copy came from.
type staleness struct {
	nodes metadata.ResourceInterface
	cache *nodecache.Cache
	// asked holds the question that the mutating call of a write has started, by node and version.
	asked sync.Map
}

// replaced is for [webhook.Options]. An answer that has been waited for is not used again.
func (s *staleness) replaced(node *corev1.Node) func() bool {
	if s.cache.Replaced(node) {
		return func() bool { return true }
	}
	key := [...]string{string(node.UID), node.ResourceVersion}
	answer := new(sync.OnceValue(func() bool { return s.ask(node) }))
	if earlier, started := s.asked.LoadOrStore(key, answer); started {
		answer, _ = earlier.(*func() bool)
	} else {
		go (*answer)()
		time.AfterFunc(callGap, func() { s.asked.CompareAndDelete(key, answer) })
	}
	return func() bool {
		s.asked.CompareAndDelete(key, answer)
		return (*answer)() || s.cache.Replaced(node)
	}
}

func (s *staleness) ask(node *corev1.Node) bool {
	ctx, cancel := context.WithTimeout(context.Background(), staleWait)
	defer cancel()
	stored, err := s.nodes.Get(ctx, node.Name, metav1.GetOptions{})
	return err == nil && stored.UID == node.UID && stored.ResourceVersion != node.ResourceVersion
}

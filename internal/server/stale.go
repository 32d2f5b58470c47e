package server

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/internal/common/nodecache"
)

// staleWait bounds how long a denial's record waits to learn whether it is stale. Past it, the node cache answers.
const staleWait = 500 * time.Millisecond

// staleness finds out whether a denial is of an old copy of a Node. The node cache cannot always
// tell: it is fed from the API server's own cache, which is where that old copy came from.
type staleness struct {
	nodes   metadata.ResourceInterface
	cache   *nodecache.Cache
	pending sync.WaitGroup
}

// mark passes a record on, with Stale set if it is a denial of an old copy. The denial itself does not wait for that.
func (s *staleness) mark(r audit.Record, pass func(audit.Record)) {
	if r.ResourceVersion == "" {
		pass(r)
		return
	}
	judged := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Node, UID: r.NodeUID, ResourceVersion: r.ResourceVersion}}
	s.pending.Go(func() {
		r.Stale = s.cache.Replaced(judged) || s.replaced(judged)
		pass(r)
	})
}

func (s *staleness) replaced(node *corev1.Node) bool {
	ctx, cancel := context.WithTimeout(context.Background(), staleWait)
	defer cancel()
	stored, err := s.nodes.Get(ctx, node.Name, metav1.GetOptions{})
	if err != nil {
		return s.cache.Replaced(node)
	}
	return stored.UID == node.UID && stored.ResourceVersion != node.ResourceVersion
}

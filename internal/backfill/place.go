package backfill

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior/roll"
)

// The limiters count places from the node cache, which has seen all that this process gave. One that another
// process gave may still be on its way there. So after another's turn, the API server is asked before a place is given.

// catchUp is how long the node cache gets to learn of places that it lacks.
const catchUp = 200 * time.Millisecond

// counted holds, by node, the places that the limiters went by.
type counted map[string][]string

func placesOf(p *policy.Policy, node *corev1.Node) []string {
	if len(p.WithPlaces) == 0 {
		return nil
	}
	return roll.Places(node.Annotations)
}

// countedFor returns nil unless the action gives a place. No other such action is under way.
func (r *run) countedFor(action schedule.Action) counted {
	if action.Turn != schedule.PlaceTurn {
		return nil
	}
	if r.relisted {
		r.toucher.turns[action.Turn].own, r.relisted = "", false
	}
	all := counted{}
	for name, m := range r.memories {
		all[name] = m.places
	}
	return all
}

// missedAny reports whether some node has a place, in any roll, that was not counted.
func (t *toucher) missedAny(ctx context.Context, places counted) (missed bool, err error) {
	nodes := t.state.Cluster.MetadataOf(kube.Nodes)
	err = kube.Each(ctx, nodes, metav1.ListOptions{}, func(stored *metav1.PartialObjectMetadata) error {
		missed = missed || !sets.New(places[stored.Name]...).HasAll(roll.Places(stored.Annotations)...)
		return nil
	})
	if err != nil {
		return true, fmt.Errorf("counting the nodes that have a place: %w", err)
	}
	return missed, nil
}

package backfill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// catchUp is how long the node cache gets to learn of places that another process has given.
const catchUp = 200 * time.Millisecond

var errNoPlace = errors.New("the webhook did not give it a place: it may hold another policy, or the node's ledger cannot be written")

// givePlace makes the touch that gives a node a place in a roll.
//
// The scheduler has counted the places from the node cache, which has seen all that this process gave. One that another
// gave may still be on its way there. So processes take turns at giving places, and each asks the API server after another's.
func (t *toucher) givePlace(ctx context.Context, p *policy.Policy, action schedule.Action) schedule.Result {
	result, inDoubt := schedule.Result{Action: action}, false
	if action.Place.Recount {
		t.places.own = ""
	}
	next, err := t.places.take(ctx, 0, func(ctx context.Context, afterOthers bool) (did effect) {
		if afterOthers {
			inDoubt, result.Err = t.knowsTooFew(ctx, p, action.Place)
		}
		if inDoubt {
			return unchanged
		}
		result.Changes, did, result.Err = t.touch(ctx, p, action)
		inDoubt = did != unchanged && result.Err != nil // It may have been stored, with no reply for the cache.
		if node := t.state.Nodes.Get(action.Node, p); result.Err == nil && node != nil && !planner.HasPlace(action.Place.Rule, node) {
			result.Err = errNoPlace
		}
		return did
	})
	if inDoubt {
		t.places.own = ""
		next = slices.MaxFunc([]time.Time{next, time.Now().Add(catchUp)}, time.Time.Compare)
	}
	result.NextTurn, result.Err = next, cmp.Or(result.Err, err)
	return result
}

// knowsTooFew reports whether some node has a place, in any roll, that the scheduler may not have counted.
func (t *toucher) knowsTooFew(ctx context.Context, p *policy.Policy, place *schedule.Place) (tooFew bool, err error) {
	nodes := metadata.NewForConfigOrDie(t.state.Cluster.Config).Resource(corev1.SchemeGroupVersion.WithResource("nodes")) // That config has made a client before.
	err = kube.Each(ctx, nodes, metav1.ListOptions{}, func(stored *metav1.PartialObjectMetadata) error {
		for _, rule := range p.Rolling {
			if planner.HasPlace(rule, &corev1.Node{ObjectMeta: stored.ObjectMeta}) && !place.Holders[rule.Clause].Has(stored.Name) {
				tooFew = true
			}
		}
		return nil
	})
	if err != nil {
		return true, fmt.Errorf("counting the nodes that have a place: %w", err)
	}
	return tooFew, nil
}

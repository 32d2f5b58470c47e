package backfill

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// A node is stranded if the gate held it for a rule that no longer selects it. Updating the gate does not open
// such a node, because the node controller tries again only when a node changes. So the leader writes to it.

// searches holds the pauses after which the nodes are searched again, once the gate has changed.
// An API server can go on running the old gate for a while, and refuse a node that has registered since.
var searches = []time.Duration{3 * time.Second, 12 * time.Second}

// OpenStranded runs until ctx ends.
func OpenStranded(ctx context.Context, s *state.State, gateChanged kube.Signal) {
	s.Nodes.Await(ctx, func() bool { return s.Nodes.Serves(policy.None()) })
	for left, due := searches, time.After(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-gateChanged:
			left, due = searches, time.After(0)
		case <-due:
			if !openStranded(ctx, s) { // A replica can lead before the API server reaches it.
				due = time.After(2 * time.Second)
			} else if len(left) > 0 {
				left, due = left[1:], time.After(left[0])
			}
		}
	}
}

// openStranded reports whether it has left none.
func openStranded(ctx context.Context, s *state.State) (done bool) {
	if p := s.Policy(); p.ID == "" || len(p.LostTeams()) > 0 { // The gate may hold a node for a rule that is not known.
		return false
	}
	done = true
	for _, name := range s.Nodes.Names() {
		node := s.Nodes.Get(name, policy.None())
		if node == nil || !planner.Unfinished(node) || planner.GateHolds(s.Policy(), s.World(), node) {
			continue
		}
		if err := openIfReady(ctx, s, name); err != nil && !apierrors.IsNotFound(err) && ctx.Err() == nil {
			s.Log.Warn("cannot open a node that the gate held for a rule that has ended; retrying",
				"node", name, "error", err)
			done = false
		}
	}
	return done
}

// openIfReady gives an unfinished node a ledger, whether or not it needs one.
// A node that is not Ready will change anyway before it opens.
func openIfReady(ctx context.Context, s *state.State, name string) error {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	node, err := s.Cluster.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}) // The cached one may have no status.
	if err != nil || !planner.Unfinished(node) ||
		cmp.Or(pods.NodeReady(node).Status, corev1.ConditionFalse) == corev1.ConditionFalse {
		return err
	}
	_, annotation := planner.TouchAnnotation(s.Policy(), planner.Touch{Open: true})
	node, err = newToucher(s, s.World, 0).send(ctx, name, annotation)
	if err == nil && planner.Unfinished(node) {
		return errors.New("the replica that answered has another policy")
	}
	return err
}

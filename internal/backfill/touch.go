package backfill

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const touchTimeout = 10 * time.Second

// ErrUnreachable is the cause of a touch that the mutating webhook never saw.
var ErrUnreachable = errors.New("the API server cannot reach taintkeeper's webhook")

var errUnchanged = errors.New("the webhook did not do what is due: it may hold another policy, " +
	"another webhook may undo its work, or the ledger cannot be written")

// toucher carries out actions, any number at a time.
type toucher struct {
	state   *state.State
	world   func() planner.World
	limiter *rate.Limiter
	// The scheduler asks for one turn of each kind at a time.
	turns map[schedule.Turn]*turns

	mu sync.Mutex
	// reached is whether the last touch got through to the webhook. Until one has, a dry
	// run goes first: with the webhook configurations gone, a touch would be stored on the node.
	reached bool
	// unreachable is the last touch's error if it did not get through, and none has since unreachableSince.
	unreachable      error
	unreachableSince time.Time
	// written, unless it is nil, gathers the nodes that were changed.
	written sets.Set[string]
}

func newToucher(s *state.State, world func() planner.World, qps float64) *toucher {
	limit := rate.Inf
	if qps > 0 {
		limit = rate.Limit(qps)
	}
	return &toucher{
		state: s, world: world, limiter: rate.NewLimiter(limit, 1),
		turns: map[schedule.Turn]*turns{
			schedule.EvictionTurn: {cluster: s.Cluster, lease: names.EvictionLease},
			schedule.PlaceTurn:    {cluster: s.Cluster, lease: names.PlaceLease},
		},
	}
}

func (t *toucher) do(ctx context.Context, p *policy.Policy, action schedule.Action, places counted) schedule.Result {
	result := schedule.Result{Action: action}
	if t.limiter.Wait(ctx) != nil {
		return result
	}
	if action.Turn != schedule.NoTurn {
		return t.takeTurn(ctx, p, action, places)
	}
	ctx, cancel := context.WithTimeout(ctx, touchTimeout)
	defer cancel()
	if action.Round {
		result.Survey, result.Err = t.round(ctx, p, action.Node, action.Requests[0])
		return result
	}
	result.Changes, _, result.Err = t.touch(ctx, p, action)
	result.Refused = refusedByOthers(result.Err)
	return result
}

// takeTurn makes a touch while no other process makes one of its kind.
// places is nil for a turn that depends on no count.
func (t *toucher) takeTurn(
	ctx context.Context, p *policy.Policy, action schedule.Action, places counted,
) schedule.Result {
	result, turns, inDoubt := schedule.Result{Action: action}, t.turns[action.Turn], false
	var interval time.Duration
	if action.Turn == schedule.EvictionTurn {
		interval = p.EvictionInterval
	}
	next, err := turns.take(ctx, interval, func(ctx context.Context, afterOthers bool) (did effect) {
		if afterOthers && places != nil {
			inDoubt, result.Err = t.missedAny(ctx, places)
		}
		if !inDoubt {
			result.Changes, did, result.Err = t.touch(ctx, p, action)
			inDoubt = did != unchanged && result.Err != nil // It may have been stored, with no reply for the cache.
		}
		return did
	})
	if inDoubt {
		turns.own, next = "", times.Latest(next, time.Now().Add(catchUp))
	}
	result.NextTurn, result.Err = next, cmp.Or(result.Err, err)
	return result
}

// touch does what is due on a node, and checks the reply. It returns the edits that were due.
func (t *toucher) touch(
	ctx context.Context, p *policy.Policy, action schedule.Action,
) ([]planner.Change, effect, error) {
	// An exact list can read every pod from etcd. It is worth that only once the node is closed to new ones.
	touch, err := action.WithPermits(func(r schedule.Request) (schedule.Survey, error) {
		return t.survey(ctx, action.Node, r, r.NodeIsClosed())
	})
	if err != nil {
		return nil, unchanged, err
	}
	// Waiting for the limiter may have taken long, and a pause must stop backfill at once.
	node := t.state.Nodes.Get(action.Node, p)
	if node == nil || !samePolicy(t.state.Policy(), p) {
		return nil, unchanged, nil
	}
	plan := planner.PlanTouch(p, t.world(), node, touch)
	if !plan.Write && !plan.Unused {
		return nil, unchanged, nil
	}
	_, annotation := planner.TouchAnnotation(p, touch)
	reply, err := t.send(ctx, action.Node, annotation)
	if apierrors.IsNotFound(err) {
		t.state.Nodes.Observe(node, true)
		return nil, unchanged, nil
	}
	did := effectOf(err)
	if err == nil {
		t.state.Nodes.Observe(reply, false)
		if left := planner.PlanTouch(p, t.world(), reply, touch); left.Write || left.Unused {
			err = errUnchanged
		}
		if !planner.Distinguishes(p, node, reply) {
			did = unchanged
		}
	}
	t.count(action.Node, err)
	return plan.Changes, did, err
}

func (t *toucher) send(ctx context.Context, name, annotation string) (*corev1.Node, error) {
	nodes := t.state.Cluster.CoreV1().Nodes()
	t.mu.Lock()
	reached := t.reached
	t.mu.Unlock()
	if !reached {
		if err := Reach(ctx, nodes, name); err != nil {
			return nil, err
		}
	}
	node, err := patch(ctx, nodes, name, &annotation, metav1.PatchOptions{})
	if errors.Is(err, errStored) {
		// Should this fail, the annotation does no harm, and a later touch takes it out.
		_, _ = patch(ctx, nodes, name, nil, metav1.PatchOptions{})
	}
	return node, err
}

// Reach makes a dry run of a touch that asks for nothing.
// It fails with ErrUnreachable unless the mutating webhook handles it.
func Reach(ctx context.Context, nodes corev1client.NodeInterface, name string) error {
	_, err := patch(ctx, nodes, name, new("probe"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// ReachLock is Reach for the lock, which refuses a touch that the mutating webhook passes on.
func ReachLock(ctx context.Context, nodes corev1client.NodeInterface, name string) error {
	_, err := patch(ctx, nodes, name, new(names.LockProbe), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	if isUnhandled(err) {
		return nil
	}
	return err
}

// isUnhandled reports whether the lock has refused a touch that the mutating webhook did not see.
func isUnhandled(err error) bool {
	denial := kube.DenialIn(err)
	return denial != nil && denial.Reason == string(planner.Unhandled)
}

func (t *toucher) count(name string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reached = !errors.Is(err, ErrUnreachable)
	switch {
	case t.reached:
		t.unreachable = nil
	case t.unreachable == nil:
		t.unreachable, t.unreachableSince = err, time.Now()
	}
	if err != nil {
		metrics.Touches.WithLabelValues("failed").Inc()
		return
	}
	metrics.Touches.WithLabelValues("done").Inc()
	if t.written != nil {
		t.written.Insert(name)
	}
}

func (t *toucher) status() (written int, unreachableSince time.Time, unreachable error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written.Len(), t.unreachableSince, t.unreachable
}

var errStored = fmt.Errorf("%w: no webhook handled the touch; are the webhook configurations installed?",
	ErrUnreachable)

func patch(
	ctx context.Context, nodes corev1client.NodeInterface, name string, value *string, o metav1.PatchOptions,
) (*corev1.Node, error) {
	body, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"annotations": map[string]any{names.Touch: value}},
	})
	if err != nil {
		return nil, err
	}
	// The API server applies a strategic patch faster than a JSON merge patch, and this one can have no unknown field.
	o.FieldValidation = metav1.FieldValidationIgnore
	node, err := nodes.Patch(ctx, name, types.StrategicMergePatchType, body, o)
	switch {
	case err == nil && node.Annotations[names.Touch] != "":
		return nil, errStored
	case err == nil:
		return node, nil
	// The API server names a webhook that it could not call only in its message.
	case isUnhandled(err), apierrors.IsInternalError(err) && strings.Contains(err.Error(), names.LockFailure):
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	default:
		return nil, err
	}
}

// effectOf tells from a write's error whether the node may have changed.
func effectOf(err error) effect {
	var status apierrors.APIStatus
	switch {
	case err == nil:
		return changed
	case errors.Is(err, ErrUnreachable):
		return unchanged
	case !errors.As(err, &status) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err):
		return unanswered
	case status.Status().Code >= http.StatusInternalServerError:
		return changed
	default:
		return unchanged
	}
}

// refusedByOthers reports whether a write was turned down for what it would have stored, and not by taintkeeper.
func refusedByOthers(err error) bool {
	if err == nil || kube.DenialIn(err) != nil {
		return false
	}
	// Another webhook may deny with any code, and only the message then tells its denial from a failure.
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		strings.Contains(err.Error(), "denied the request")
}

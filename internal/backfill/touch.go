package backfill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

const touchTimeout = 10 * time.Second

// ErrUnreachable is the cause of a touch that the mutating webhook never saw.
var ErrUnreachable = errors.New("the API server cannot reach taintkeeper's webhook")

type toucher struct {
	nodes   corev1client.NodeInterface
	limiter *rate.Limiter
	// reached is whether the last touch got through to the webhook. Until one has,
	// a dry run goes first: with the webhook configurations gone, a touch would be
	// stored on the node.
	reached atomic.Bool
}

// touch returns no node and no error if the node has gone, or the touch is no longer wanted.
func (t *toucher) touch(ctx context.Context, p *policy.Policy, name string, evictions []policy.Change, wanted func() bool) (*corev1.Node, error) {
	if !wanted() {
		return nil, nil
	}
	if err := t.limiter.Wait(ctx); err != nil || !wanted() {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, touchTimeout)
	defer cancel()
	var node *corev1.Node
	var err error
	if !t.reached.Load() {
		err = Probe(ctx, t.nodes, name)
	}
	if err == nil {
		_, value := p.Touch(evictions...)
		node, err = send(ctx, t.nodes, name, &value, metav1.PatchOptions{})
		if errors.Is(err, errStored) {
			// Should this fail, the annotation does no harm, and a later touch takes it out.
			_, _ = send(ctx, t.nodes, name, nil, metav1.PatchOptions{})
		}
	}
	t.reached.Store(!errors.Is(err, ErrUnreachable))
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return node, err
}

// Probe checks, with a dry run that asks for nothing, that a touch of the node
// would reach the mutating webhook.
func Probe(ctx context.Context, nodes corev1client.NodeInterface, name string) error {
	_, err := send(ctx, nodes, name, new("probe"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

var errStored = fmt.Errorf("%w: no webhook handled the touch; are the webhook configurations installed?", ErrUnreachable)

func send(ctx context.Context, nodes corev1client.NodeInterface, name string, value *string, o metav1.PatchOptions) (*corev1.Node, error) {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]any{names.Touch: value}}})
	if err != nil {
		return nil, err
	}
	node, err := nodes.Patch(ctx, name, types.MergePatchType, patch, o)
	switch {
	case err == nil && node.Annotations[names.Touch] != "":
		return nil, errStored
	case err == nil:
		return node, nil
	// The API server gives these two no type of their own.
	case strings.Contains(err.Error(), `failed calling webhook "lock.taintkeeper.io"`),
		strings.Contains(err.Error(), "did not handle this touch"):
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	default:
		return nil, err
	}
}

// mayHaveLanded reports whether a failed write may have been stored all the same.
func mayHaveLanded(err error) bool {
	var status apierrors.APIStatus
	refused := errors.As(err, &status) && status.Status().Code < 500
	return !refused && !errors.Is(err, ErrUnreachable)
}

package edit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Escape is the command that takes taintkeeper out of every request's way.
const Escape = "kubectl delete " +
	"validatingwebhookconfiguration,mutatingwebhookconfiguration,validatingadmissionpolicybinding " +
	"taintkeeper taintkeeper-gate --ignore-not-found"

// CleanupOptions says how much to remove.
type CleanupOptions struct {
	// Taints also undoes what rules and timers did.
	Taints bool
	DryRun bool
	// Policy is the last one that was in force, or [policy.None].
	Policy *policy.Policy
	World  planner.World
}

// CleanupResult is what was done to one node.
type CleanupResult struct {
	Node string
	planner.Cleanup
	Err error
}

// Cleanup takes taintkeeper's traces off every node, once RequireUninstalled has passed. It is the only code that
// writes taints with no webhook. It tells done of each node that needed it. One that fails does not stop the rest.
func Cleanup(ctx context.Context, cluster kube.Cluster, o CleanupOptions, done func(CleanupResult)) error {
	return kube.Each(ctx, cluster.CoreV1().Nodes(), metav1.ListOptions{}, func(node *corev1.Node) error {
		result, needed := clean(ctx, cluster.CoreV1().Nodes(), node, o)
		if result.Err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if needed && !apierrors.IsNotFound(result.Err) {
			done(result)
		}
		return nil
	})
}

// RequireUninstalled passes only if the API server says that both webhook configurations are gone.
func RequireUninstalled(ctx context.Context, cluster kube.Cluster) error {
	hooks := cluster.AdmissionregistrationV1()
	_, mutating := hooks.MutatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	_, validating := hooks.ValidatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	for _, err := range []error{mutating, validating} {
		if err == nil {
			return errors.New("taintkeeper's webhooks are still installed, and would undo or refuse the cleanup; " +
				"uninstall it first, or run: " + Escape)
		}
		if !apierrors.IsNotFound(err) {
			return fmt.Errorf("cannot tell whether taintkeeper's webhooks are gone: %w", err)
		}
	}
	return nil
}

var errUndone = errors.New("the change was accepted, but an admission webhook undid it")

// clean patches one node, and believes only the API server's reply.
func clean(
	ctx context.Context, nodes corev1client.NodeInterface, node *corev1.Node, o CleanupOptions,
) (result CleanupResult, needed bool) {
	patch, planned, err := patchFor(node, o)
	result = CleanupResult{Node: node.Name, Cleanup: planned, Err: err}
	if patch == nil || o.DryRun {
		return result, patch != nil || err != nil
	}
	// An API server hears a little later that the webhooks have gone.
	transient := func(err error) bool {
		passing := apierrors.IsConflict(err) || apierrors.IsInternalError(err) || errors.Is(err, errUndone)
		return passing && ctx.Err() == nil
	}
	backoff := wait.Backoff{Duration: 20 * time.Millisecond, Factor: 2, Steps: 7}
	result.Err = retry.OnError(backoff, transient, func() error {
		reply, failure := nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if apierrors.IsConflict(failure) {
			reply, err = nodes.Get(ctx, node.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
		} else if failure != nil {
			return failure
		}
		patch, planned, err = patchFor(reply, o)
		if patch == nil {
			return err
		}
		result.Cleanup = planned
		return cmp.Or(failure, errUndone)
	})
	// retry.OnError takes a cancelled request for the end of its own wait, and may then return nil.
	if result.Err == nil && patch != nil {
		result.Err = cmp.Or(ctx.Err(), context.DeadlineExceeded)
	}
	return result, true
}

// patchFor returns no patch for a node that is clean.
func patchFor(node *corev1.Node, o CleanupOptions) ([]byte, planner.Cleanup, error) {
	planned, err := planner.Uninstall(o.Policy, o.World, node, o.Taints)
	if err != nil {
		return nil, planned,
			fmt.Errorf("it is not known which of its taints are the policy's, so run cleanup without --taints: %w", err)
	}
	annotations, labels := map[string]any{}, map[string]any{}
	for key := range node.Annotations {
		if strings.HasPrefix(key, names.Prefix) {
			annotations[key] = nil
		}
	}
	for _, e := range planned.Changes {
		if e.IsLabel() && e.Action == planner.Remove {
			labels[e.Taint.Key] = nil
		} else if e.IsLabel() {
			labels[e.Taint.Key] = e.Taint.Value
		}
	}
	if len(annotations)+len(planned.Changes) == 0 {
		return nil, planned, nil
	}
	// The taints are one atomic list, so the patch holds only for the version that it was made from.
	patch := map[string]any{
		"metadata": map[string]any{
			"resourceVersion": node.ResourceVersion, "annotations": annotations, "labels": labels,
		},
	}
	if len(planned.Changes) > len(labels) {
		patch["spec"] = map[string]any{"taints": planned.Taints}
	}
	text, err := json.Marshal(patch)
	return text, planned, err
}

// Package cleanup takes taintkeeper's traces off nodes once its webhooks are gone.
// It is the only code that writes taints itself.
package cleanup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Escape is the command that takes taintkeeper out of every request's way.
const Escape = "kubectl delete validatingwebhookconfiguration,mutatingwebhookconfiguration,validatingadmissionpolicybinding taintkeeper taintkeeper-gate --ignore-not-found"

// Options says how much to remove.
type Options struct {
	// Taints also undoes what rules did, as retiring them would.
	Taints bool
	DryRun bool
}

// Result is what was done to one node.
type Result struct {
	Node    string
	Changes []policy.Change
	Err     error
}

// Run cleans every node, and tells done of each that needed it. One that fails does not stop the rest.
func Run(ctx context.Context, cluster kube.Cluster, o Options, done func(Result)) error {
	if !o.DryRun {
		if err := requireUninstalled(ctx, cluster); err != nil {
			return err
		}
	}
	// With no policy the planner only takes off the gate's taint, which nothing else now would.
	p := policy.None()
	if o.Taints {
		var err error
		if p, err = policy.Parse(map[string][]byte{"": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: []}")}); err != nil {
			return err
		}
	}
	return kube.Each(ctx, cluster.CoreV1().Nodes(), metav1.ListOptions{}, func(node *corev1.Node) error {
		result, needed := clean(ctx, cluster.CoreV1().Nodes(), p, node, o.DryRun)
		if result.Err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if needed && !apierrors.IsNotFound(result.Err) {
			done(result)
		}
		return nil
	})
}

// requireUninstalled passes only if the API server says that both webhook configurations are gone.
func requireUninstalled(ctx context.Context, cluster kube.Cluster) error {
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
func clean(ctx context.Context, nodes corev1client.NodeInterface, p *policy.Policy, node *corev1.Node, dryRun bool) (result Result, needed bool) {
	patch, changes, err := patchFor(p, node)
	result = Result{Node: node.Name, Changes: changes, Err: err}
	if patch == nil || dryRun {
		return result, patch != nil || err != nil
	}
	// An API server hears a little later that the webhooks have gone.
	transient := func(err error) bool {
		passing := apierrors.IsConflict(err) || apierrors.IsInternalError(err) || errors.Is(err, errUndone)
		return passing && ctx.Err() == nil
	}
	result.Err = retry.OnError(wait.Backoff{Duration: 20 * time.Millisecond, Factor: 2, Steps: 7}, transient, func() error {
		reply, failure := nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if apierrors.IsConflict(failure) {
			if reply, err = nodes.Get(ctx, node.Name, metav1.GetOptions{}); err != nil {
				return err
			}
		} else if failure != nil {
			return failure
		}
		if patch, changes, err = patchFor(p, reply); patch == nil {
			return err
		}
		result.Changes = changes
		return cmp.Or(failure, errUndone)
	})
	// retry.OnError takes a cancelled request for the end of its own wait, and may then return nil.
	if result.Err == nil && patch != nil {
		result.Err = cmp.Or(ctx.Err(), context.DeadlineExceeded)
	}
	return result, true
}

// patchFor returns no patch for a node that is clean.
func patchFor(p *policy.Policy, node *corev1.Node) ([]byte, []policy.Change, error) {
	world := policy.World{Now: time.Now()}
	plan := p.Plan(world, node)
	if len(plan.Problems) > 0 && p.Hash() != "" {
		return nil, nil, fmt.Errorf("it is not known which of its taints are the policy's, so run cleanup without --taints: %s", plan.Problems[0].Message)
	}
	touched := *node
	touched.Annotations = map[string]string{}
	maps.Copy(touched.Annotations, node.Annotations)
	touch := policy.Touch{NoExecute: policy.Taints(plan.Paced)}
	key, value := p.TouchAnnotation(touch)
	touched.Annotations[key] = value
	m := p.Mutate(world, policy.Write{Old: node, New: &touched})

	annotations, labels := map[string]any{}, map[string]any{}
	for key := range node.Annotations {
		if strings.HasPrefix(key, names.Prefix) {
			annotations[key] = nil
		}
	}
	for _, e := range p.PlanTouch(world, node, touch).Edits {
		if e.IsLabel() && e.Action == policy.Remove {
			labels[e.Taint.Key] = nil
		} else if e.IsLabel() {
			labels[e.Taint.Key] = e.Taint.Value
		}
	}
	if len(annotations)+len(m.Changes) == 0 {
		return nil, nil, nil
	}
	// The taints are one atomic list, so the patch holds only for the version that it was made from.
	patch := map[string]any{"metadata": map[string]any{"resourceVersion": node.ResourceVersion, "annotations": annotations, "labels": labels}}
	if len(m.Changes) > len(labels) {
		patch["spec"] = map[string]any{"taints": m.Node.Spec.Taints}
	}
	text, err := json.Marshal(patch)
	return text, m.Changes, err
}

// Package cleanup takes taintkeeper's traces off nodes once its webhooks are gone.
// It is the only code that writes taints itself.
package cleanup

import (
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
	"k8s.io/client-go/util/retry"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Escape is the command that takes taintkeeper out of every request's way.
const Escape = "kubectl delete validatingwebhookconfiguration,mutatingwebhookconfiguration taintkeeper --ignore-not-found"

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
	hooks := cluster.AdmissionregistrationV1()
	_, mutating := hooks.MutatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	_, validating := hooks.ValidatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	if !o.DryRun && (mutating == nil || validating == nil) {
		return errors.New("taintkeeper's webhooks are still installed, and would undo or refuse the cleanup; " +
			"uninstall it first, or run: " + Escape)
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
		result, needed := Result{Node: node.Name}, false
		// An API server hears a little later that the webhooks have gone.
		transient := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsInternalError(err) }
		result.Err = retry.OnError(wait.Backoff{Duration: 20 * time.Millisecond, Factor: 2, Steps: 7}, transient, func() (err error) {
			var patch []byte
			if patch, result.Changes, err = patchFor(p, node); err != nil || patch == nil {
				return err
			}
			if needed = true; o.DryRun {
				return nil
			}
			nodes := cluster.CoreV1().Nodes()
			if _, err = nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); apierrors.IsConflict(err) {
				if fresh, err := nodes.Get(ctx, node.Name, metav1.GetOptions{}); err == nil {
					node = fresh
				}
			}
			return err
		})
		if !apierrors.IsNotFound(result.Err) && (needed || result.Err != nil) {
			done(result)
		}
		return nil
	})
}

// patchFor returns no patch for a node that is clean.
func patchFor(p *policy.Policy, node *corev1.Node) ([]byte, []policy.Change, error) {
	world := policy.World{Now: time.Now()}
	plan := p.Plan(world, node)
	if len(plan.Problems) > 0 && p.Hash() != "" {
		return nil, nil, fmt.Errorf("its taints cannot be told from others', so run cleanup without --taints: %s", plan.Problems[0].Message)
	}
	touched := *node
	touched.Annotations = map[string]string{}
	maps.Copy(touched.Annotations, node.Annotations)
	key, value := p.Touch(plan.Evictions...)
	touched.Annotations[key] = value
	m := p.Mutate(world, policy.Write{Old: node, New: &touched})

	annotations, labels := map[string]any{}, map[string]any{}
	for key := range node.Annotations {
		if strings.HasPrefix(key, names.Prefix) {
			annotations[key] = nil
		}
	}
	for _, c := range m.Changes {
		if key, value, _ := strings.Cut(c.Label, "="); key != "" && c.Action == policy.Remove {
			labels[key] = nil
		} else if key != "" {
			labels[key] = value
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

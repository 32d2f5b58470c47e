package edit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/cli/explain"
	"github.com/taintkeeper/taintkeeper/internal/common/backfill"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Taint and Release are the caller's own writes, and need no permission but to get and patch the node.

// TimedResult is what was stored.
type TimedResult struct {
	Taint corev1.Taint
	// Until is when it ends.
	Until time.Time
}

// Taint adds a taint that the node lacks.
func Taint(ctx context.Context, cluster kube.Cluster, name string, t corev1.Taint, request planner.TimedRequest) (TimedResult, error) {
	return write(ctx, cluster, name, request, func(taints []corev1.Taint) (corev1.Taint, []corev1.Taint, error) {
		if i := taint.Index(taints, taint.IDOf(t)); i >= 0 {
			return t, nil, fmt.Errorf("node %s has %s already; to give it an end, take it off first", name, taint.Text(taints[i]))
		}
		return t, append(taints, t), nil
	})
}

// Release removes the one taint that has a name such as KEY or KEY:EFFECT.
func Release(ctx context.Context, cluster kube.Cluster, name, taintName string, request planner.TimedRequest) (TimedResult, error) {
	return write(ctx, cluster, name, request, func(taints []corev1.Taint) (corev1.Taint, []corev1.Taint, error) {
		named := func(t corev1.Taint) bool { return taint.Named(t, taintName) }
		switch rest := slices.DeleteFunc(slices.Clone(taints), named); len(taints) - len(rest) {
		case 0:
			return corev1.Taint{}, nil, fmt.Errorf("node %s has no taint %q; see \"taintkeeper explain %[1]s\"", name, taintName)
		case 1:
			return taints[slices.IndexFunc(taints, named)], rest, nil
		default:
			return corev1.Taint{}, nil, fmt.Errorf("node %s has several taints with the key %q; write KEY:EFFECT", name, taintName)
		}
	})
}

type change func([]corev1.Taint) (edited corev1.Taint, all []corev1.Taint, err error)

func write(ctx context.Context, cluster kube.Cluster, name string, request planner.TimedRequest, edit change) (result TimedResult, err error) {
	if _, err := request.Duration(); err != nil {
		return result, err
	}
	nodes := cluster.CoreV1().Nodes()
	if err := backfill.Reach(ctx, nodes, name); errors.Is(err, backfill.ErrUnreachable) {
		return result, fmt.Errorf("nothing was changed, because %w; see \"taintkeeper status\"", err)
	}
	var stored *corev1.Node
	err = retry.RetryOnConflict(wait.Backoff{Steps: 10, Duration: 20 * time.Millisecond, Factor: 1.5, Jitter: 0.5}, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var taints []corev1.Taint
		result.Taint, taints, err = edit(node.Spec.Taints)
		if err != nil {
			return err
		}
		request.Key, request.Effect = result.Taint.Key, result.Taint.Effect
		patch, err := json.Marshal(map[string]any{
			"metadata": map[string]any{"resourceVersion": node.ResourceVersion, "annotations": map[string]string{names.Touch: request.Annotation()}},
			"spec":     map[string]any{"taints": taints},
		})
		if err == nil {
			stored, err = nodes.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
	if err != nil {
		return result, err
	}
	for _, x := range explain.Taints(policy.None(), planner.World{}, stored) {
		t, _ := taint.Parse(x.Taint) // What is no taint is not this one.
		if grant := cmp.Or(x.Timer, x.Release); grant != nil && t.MatchTaint(&result.Taint) {
			result.Until = grant.Until
		}
	}
	if result.Until.IsZero() {
		err = fmt.Errorf("the write was stored, but with no end, as happens while replicas of an earlier release run; see \"taintkeeper explain %s\"", name)
	}
	return result, err
}

package edit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/behavior/roll"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Taint and Release are the caller's own writes, and need no permission but to get and patch the node.

// Call is what taint or release is asked to do.
type Call struct {
	Cluster kube.Cluster
	Request planner.TimedRequest
	DryRun  bool
}

// TimedResult is what was stored.
type TimedResult struct {
	Taint corev1.Taint
	// Exception is its timer or its release. It is not set for a taint that no rule puts back.
	Exception ledger.Exception
}

// ErrNotTainted is the error for a release of a taint that the node lacks.
var ErrNotTainted = errors.New("has no taint")

// Taint adds a taint that the node lacks, or gives a new end to one that it has added before.
func (c Call) Taint(ctx context.Context, name string, t corev1.Taint) (TimedResult, error) {
	return c.write(ctx, name, func(node *corev1.Node) (corev1.Taint, []corev1.Taint, error) {
		taints := node.Spec.Taints
		switch i := taint.Index(taints, taint.IDOf(t)); {
		case i < 0:
			return t, append(taints, t), nil
		case taints[i].Value != t.Value:
			return t, nil, fmt.Errorf("node %s has %s, with another value; take that off first",
				name, taint.Text(taints[i]))
		default:
			return t, taints, nil
		}
	})
}

// Release removes the one taint that has a name such as KEY or KEY:EFFECT, gives a new end to
// its release, or passes the node over in its roll.
func (c Call) Release(ctx context.Context, name, taintName string) (TimedResult, error) {
	return c.write(ctx, name, func(node *corev1.Node) (corev1.Taint, []corev1.Taint, error) {
		other := func(t corev1.Taint) bool { return !taint.Named(t, taintName) }
		named := slices.DeleteFunc(slices.Clone(node.Spec.Taints), other)
		if len(named) == 0 {
			keyAndEffect := valuePart.ReplaceAllString(taintName, "") // A ledger has no value for a taint that is off.
			named = slices.DeleteFunc(releasable(node), func(t corev1.Taint) bool {
				return !taint.Named(t, keyAndEffect)
			})
		}
		switch len(named) {
		case 0:
			return corev1.Taint{}, nil, fmt.Errorf("node %s %w %q; see \"taintkeeper explain %[1]s\"",
				name, ErrNotTainted, taintName)
		case 1:
			return named[0], slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return !other(t) }), nil
		default:
			return corev1.Taint{}, nil, fmt.Errorf("node %s has several taints with the key %q; write KEY:EFFECT",
				name, taintName)
		}
	})
}

var valuePart = regexp.MustCompile(`=[^:]*`)

type change func(*corev1.Node) (edited corev1.Taint, all []corev1.Taint, err error)

func (c Call) write(ctx context.Context, name string, edit change) (result TimedResult, err error) {
	nodes, request := c.Cluster.CoreV1().Nodes(), c.Request
	if err := backfill.Reach(ctx, nodes, name); errors.Is(err, backfill.ErrUnreachable) {
		return result, fmt.Errorf("nothing was changed, because %w; see \"taintkeeper status\"",
			backfill.ErrUnreachable)
	}
	var options metav1.PatchOptions
	if c.DryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	var stored *corev1.Node
	backoff := wait.Backoff{Steps: 10, Duration: 20 * time.Millisecond, Factor: 1.5, Jitter: 0.5}
	err = retry.RetryOnConflict(backoff, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var taints []corev1.Taint
		result.Taint, taints, err = edit(node)
		if err != nil {
			return err
		}
		request.Key, request.Effect = result.Taint.Key, result.Taint.Effect
		patch, err := json.Marshal(map[string]any{
			"metadata": map[string]any{
				"resourceVersion": node.ResourceVersion,
				"annotations":     map[string]string{names.Touch: request.Annotation()},
			},
			"spec": map[string]any{"taints": taints},
		})
		if err == nil {
			stored, err = nodes.Patch(ctx, name, types.MergePatchType, patch, options)
		}
		if err == nil && hasTaint(stored.Spec.Taints, result.Taint) != hasTaint(taints, result.Taint) {
			return fmt.Errorf("the write was admitted, but %s was put back as it was; see \"taintkeeper explain %s\"",
				taint.Text(result.Taint), name)
		}
		return err
	})
	if denial := kube.DenialIn(err); denial != nil { // The API server puts words of its own before it.
		return result, denial
	} else if err != nil {
		return result, err
	}
	entry := ledger.Read(stored).Entries[taint.IDOf(result.Taint)]
	result.Exception = entry.Timer
	if entry.HasRelease() {
		result.Exception = entry.Release
	}
	return result, nil
}

func hasTaint(all []corev1.Taint, t corev1.Taint) bool { return taint.Index(all, taint.IDOf(t)) >= 0 }

// releasable returns the taints that a release may name although the node lacks them.
func releasable(node *corev1.Node) []corev1.Taint {
	l := ledger.Read(node)
	all := sets.New(roll.Releasable(l)...)
	for m, e := range l.Entries {
		if e.State == ledger.Released {
			all.Insert(m.With(""))
		}
	}
	return all.UnsortedList()
}

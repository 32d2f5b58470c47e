package gate

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// A node is stranded if the gate held it for a rule which no longer selects it. Updating the gate does not open
// such a node, because the node controller tries again only when a node changes. So the Keeper writes to it.

// lag is how long API servers may go on running a gate that has been replaced. They compile policies once a second.
const lag = 3 * time.Second

// openStranded writes each node that passes the test, has no ledger, and is not to be gated. It returns all nodes that it knew of.
func (k *Keeper) openStranded(running context.Context, held func(context.Context, *corev1.Node) bool) sets.Set[string] {
	ctx, cancel := context.WithTimeout(running, kube.PageTimeout)
	defer cancel()
	nodes := k.State.Nodes
	for !nodes.Serves(policy.None()) && kube.Sleep(ctx, pollPeriod) {
		continue
	}
	var stranded []string
	all, p := nodes.Names(), k.State.Policy()
	for _, name := range all {
		node := nodes.Get(name, policy.None())
		if node != nil && planner.Unfinished(node) && !planner.Gated(p, node) && held(ctx, node) {
			stranded = append(stranded, name)
		}
	}
	k.group.Go(func() { k.open(running, stranded) })
	return sets.New(all...)
}

// open goes on trying, because a replica can lead before the API server reaches it.
func (k *Keeper) open(ctx context.Context, stranded []string) {
	for {
		stranded = slices.DeleteFunc(stranded, func(name string) bool {
			node := k.State.Nodes.Get(name, policy.None())
			if node == nil || !planner.Unfinished(node) {
				return true
			}
			err := k.Open(ctx, name)
			if err != nil {
				k.State.Log.Warn("cannot open a node that the gate held for a rule that has ended; retrying", "node", name, "error", err)
			}
			return err == nil
		})
		if len(stranded) == 0 || !kube.Sleep(ctx, retryPeriod) {
			return
		}
	}
}

// openLatecomers is for nodes that registered while the old gate was still running. By now it cannot be
// asked, but a node that is Ready and closed has been refused.
func (k *Keeper) openLatecomers(ctx context.Context, checked sets.Set[string]) {
	if !kube.Sleep(ctx, lag) {
		return
	}
	k.openStranded(ctx, func(ctx context.Context, cached *corev1.Node) bool {
		if checked.Has(cached.Name) {
			return false
		}
		node, err := k.State.Cluster.CoreV1().Nodes().Get(ctx, cached.Name, metav1.GetOptions{}) // The cached one has no status.
		return err == nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	})
}

// holds asks the API server, with a dry run of the node controller's write.
func (k *Keeper) holds(ctx context.Context, node *corev1.Node) bool {
	opened := slices.DeleteFunc(slices.Clone(node.Spec.Taints), taint.IsBirth)
	patch, _ := json.Marshal(map[string]any{"spec": map[string]any{"taints": opened}}) // Strings and times cannot fail to encode.
	_, err := k.State.Cluster.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	return err != nil && strings.Contains(err.Error(), refusal)
}

package gate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// pollPeriod is how often the policy in force is looked at, and retryPeriod how often a write that failed is repeated.
	pollPeriod  = 50 * time.Millisecond
	retryPeriod = 2 * time.Second
)

// Keeper keeps the gate in line with the policy in force. It is for the leader.
type Keeper struct {
	State *state.State
	// Pod returns how taintkeeper's own pods are placed.
	Pod func() *corev1.PodSpec
	// Open makes a write that gives a node a ledger. It is nil if no node may be written.
	Open func(ctx context.Context, node string) error

	problem atomic.Pointer[error]
}

// Problem says why the gate is not up to date, or is nil.
func (k *Keeper) Problem() error { return ptr.Deref(k.problem.Load(), nil) }

// inputs is all that decides whether the gate must be written.
type inputs struct {
	hash   string
	pod    *corev1.PodSpec
	stored *admissionv1.ValidatingAdmissionPolicy
}

// Run returns when ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var stored atomic.Pointer[admissionv1.ValidatingAdmissionPolicy]
	var group sync.WaitGroup
	defer group.Wait()
	logFailure := kube.LogFailures(k.State.Log, "cannot watch the gate")
	group.Go(func() {
		kube.FollowOne(ctx, k.State.Cluster.AdmissionregistrationV1().ValidatingAdmissionPolicies(), names.Gate, stored.Store, func(err error) {
			if apierrors.IsForbidden(err) { // The chart grants the reading only with the gate.
				stored.Store(nil)
			} else {
				logFailure(err)
			}
		})
	})

	var synced inputs
	for pause := pollPeriod; kube.Sleep(ctx, pause); {
		p := k.State.Policy()
		now := inputs{p.Hash(), k.Pod(), stored.Load()}
		if now == synced {
			continue
		}
		err := k.sync(ctx, p, now)
		k.problem.Store(&err)
		if err == nil {
			synced, pause = now, pollPeriod
		} else {
			pause = retryPeriod
		}
	}
}

func (k *Keeper) sync(ctx context.Context, p *policy.Policy, in inputs) error {
	wanted := Generate(p.Closings(), in.pod)
	if in.stored == nil || equality.Semantic.DeepEqual(in.stored.Spec.Validations, wanted) {
		return nil
	}
	if len(in.stored.Spec.Validations) > 0 && k.Open != nil {
		k.openStranded(ctx, p)
	}
	patch, _ := json.Marshal(map[string]any{"spec": map[string]any{"validations": wanted}}) // Strings cannot fail to encode.
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	_, err := k.State.Cluster.AdmissionregistrationV1().ValidatingAdmissionPolicies().Patch(ctx, names.Gate, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("the gate is not up to date: writing ValidatingAdmissionPolicy %s: %w", names.Gate, err)
	}
	return nil
}

// openStranded writes each node that the gate holds for a rule which no longer selects it. Updating
// the gate would not open such a node: the node controller tries again only when a node changes.
// Where this fails, the kubelet's next heartbeat is that change.
func (k *Keeper) openStranded(ctx context.Context, p *policy.Policy) {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	nodes := k.State.Nodes
	for !nodes.Serves(policy.None()) && kube.Sleep(ctx, pollPeriod) {
		continue
	}
	for _, name := range nodes.Names() {
		node := nodes.Get(name, policy.None())
		if node == nil || !policy.Unfinished(node) || p.Gated(node) || !k.holds(ctx, node) {
			continue
		}
		if err := k.Open(ctx, name); err != nil {
			k.State.Log.Warn("cannot open a node that the gate held for a rule that has ended", "node", name, "error", err)
		}
	}
}

// holds asks the API server, with a dry run of the node controller's write.
func (k *Keeper) holds(ctx context.Context, node *corev1.Node) bool {
	opened := slices.DeleteFunc(slices.Clone(node.Spec.Taints), taint.IsBirth)
	patch, _ := json.Marshal(map[string]any{"spec": map[string]any{"taints": opened}}) // Strings and times cannot fail to encode.
	_, err := k.State.Cluster.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	return err != nil && strings.Contains(err.Error(), refusal)
}

package gate

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/state"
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
	group   sync.WaitGroup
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
	defer k.group.Wait()
	logFailure := kube.LogFailures(k.State.Log, "cannot watch the gate")
	k.group.Go(func() {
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
		now := inputs{p.ID, k.Pod(), stored.Load()}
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
	var checked sets.Set[string]
	if len(in.stored.Spec.Validations) > 0 && k.Open != nil {
		checked = k.openStranded(ctx, k.holds)
	}
	patch, _ := json.Marshal(map[string]any{"spec": map[string]any{"validations": wanted}}) // Strings cannot fail to encode.
	writing, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	_, err := k.State.Cluster.AdmissionregistrationV1().ValidatingAdmissionPolicies().Patch(writing, names.Gate, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("the gate is not up to date: writing ValidatingAdmissionPolicy %s: %w", names.Gate, err)
	}
	if checked != nil {
		k.group.Go(func() { k.openLatecomers(ctx, checked) })
	}
	return nil
}

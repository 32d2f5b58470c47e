package backfill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// doomedPods lists a node's. Unless the answer must be exact, the API server's cache gives it.
func (t *toucher) doomedPods(ctx context.Context, node string, taints []corev1.Taint, exact bool) (all []*corev1.Pod, err error) {
	o := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	if !exact {
		o.ResourceVersion = "0"
	}
	err = kube.Each(ctx, t.state.Cluster.CoreV1().Pods(""), o, func(pod *corev1.Pod) error {
		if schedule.Doomed(pod, taints, time.Now()) {
			all = append(all, pod)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing the node's pods: %w", err)
	}
	return all, nil
}

// withDrains returns the touch for a turn. Where pods must go first, it starts a drain in place of giving NoExecute.
func (t *toucher) withDrains(ctx context.Context, action schedule.Action) (planner.Touch, error) {
	if len(action.OnceEmpty) == 0 {
		return action.Touch, nil
	}
	left, err := t.doomedPods(ctx, action.Node, action.OnceEmpty, true)
	if len(left) > 0 {
		return action.StartingDrains(), err
	}
	return action.Touch, err
}

// evict asks once for the eviction of each pod that is in the way. It returns why the node is not empty yet, or nil.
func (t *toucher) evict(ctx context.Context, p *policy.Policy, action schedule.Action) error {
	left, err := t.doomedPods(ctx, action.Node, action.Evict, false)
	if len(left) == 0 {
		return err
	}
	var refusals []string
	for _, pod := range left {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if !t.stillDraining(p, action) {
			break
		}
		if err := evictPod(ctx, t.state.Cluster, pod); err != nil {
			refusals = append(refusals, fmt.Sprintf("pod %s/%s: %v", pod.Namespace, pod.Name, err))
		}
	}
	return fmt.Errorf("%s left: %s", plaintext.Count(len(left), "pod"), cmp.Or(plaintext.Some(refusals, 2), "still terminating"))
}

// stillDraining is asked before each eviction, so that a pause or the rule's end stops a drain at once.
func (t *toucher) stillDraining(p *policy.Policy, action schedule.Action) bool {
	node := t.state.Nodes.Get(action.Node, p)
	if node == nil || !samePolicy(t.state.Policy(), p) {
		return false
	}
	due := planner.Taints(planner.PlanNode(p, t.world(), node).Limited)
	return !slices.ContainsFunc(action.Evict, func(one corev1.Taint) bool { return !slices.Contains(due, one) })
}

func evictPod(ctx context.Context, cluster kube.Cluster, pod *corev1.Pod) error {
	// The UID spares a new pod of the same name. client-go would sit out a budget's Retry-After.
	err := cluster.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
		Body(&policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
		}).Do(ctx).Error()
	switch cause, byBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); {
	case err == nil:
		metrics.Evictions.WithLabelValues("done").Inc()
		return nil
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		return nil
	case byBudget:
		err = errors.New(cause.Message)
	}
	// Any refusal means to wait, even the 500 for a pod that has several budgets.
	metrics.Evictions.WithLabelValues("refused").Inc()
	return err
}

package backfill

import (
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
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// survey reads what a drain has to know. Unless the answer must be exact, the API server's cache gives the pods.
func (t *toucher) survey(ctx context.Context, name string, d schedule.Drain, exact bool) (schedule.Survey, error) {
	o := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}
	if !exact {
		o.ResourceVersion = "0"
	}
	var site schedule.Site
	err := kube.Each(ctx, t.state.Cluster.CoreV1().Pods(""), o, func(pod *corev1.Pod) error {
		site.Pods = append(site.Pods, pod)
		return nil
	})
	if err != nil {
		return schedule.Survey{}, fmt.Errorf("listing the node's pods: %w", err)
	}
	if len(site.Pods) == 0 {
		return schedule.Survey{}, nil
	}
	// Our own copy has only as much of the status as the policy reads.
	site.Node, err = t.state.Cluster.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return schedule.Survey{}, fmt.Errorf("reading the node's status: %w", err)
	}

	selectors := map[string][]labels.Selector{}
	site.Budgeted = func(pod *corev1.Pod) bool {
		if _, read := selectors[pod.Namespace]; !read && err == nil {
			selectors[pod.Namespace], err = t.budgetsIn(ctx, pod.Namespace)
		}
		return slices.ContainsFunc(selectors[pod.Namespace], func(s labels.Selector) bool { return s.Matches(labels.Set(pod.Labels)) })
	}
	found := d.Survey(site, time.Now())
	if err != nil {
		return schedule.Survey{}, fmt.Errorf("listing disruption budgets: %w", err)
	}
	return found, nil
}

func (t *toucher) budgetsIn(ctx context.Context, namespace string) (all []labels.Selector, err error) {
	err = kube.Each(ctx, t.state.Cluster.PolicyV1().PodDisruptionBudgets(namespace), metav1.ListOptions{}, func(b *policyv1.PodDisruptionBudget) error {
		if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil { // An invalid one covers no pod.
			all = append(all, selector)
		}
		return nil
	})
	return all, err
}

// withDrains returns the touch for a turn.
func (t *toucher) withDrains(ctx context.Context, action schedule.Action) (planner.Touch, error) {
	return action.Surveyed(func(d schedule.Drain) (schedule.Survey, error) {
		// An exact list can read every pod from etcd. It is worth that only once the node is closed to new ones.
		return t.survey(ctx, action.Node, d, d.Always() || !d.Since.IsZero())
	})
}

// evict asks once for the eviction of each pod that is in the way. It returns why the node is not empty yet, or nil.
func (t *toucher) evict(ctx context.Context, p *policy.Policy, action schedule.Action) (schedule.Survey, error) {
	found, err := t.survey(ctx, action.Node, *action.Evict, false)
	if found.Obstacle == nil {
		return found, err
	}
	var refusals []string
	for _, pod := range found.Evict {
		if !t.stillDraining(p, action) {
			break
		}
		if err := evictPod(ctx, t.state.Cluster, pod); err != nil {
			refusals = append(refusals, fmt.Sprintf("pod %s/%s: %v", pod.Namespace, pod.Name, err))
		}
	}
	if len(refusals) > 0 {
		return found, fmt.Errorf("%w: %s", found.Obstacle, plaintext.Some(refusals, 2))
	}
	return found, found.Obstacle
}

// stillDraining is asked before each eviction, so that a pause, a release or the rule's end stops a drain at once.
func (t *toucher) stillDraining(p *policy.Policy, action schedule.Action) bool {
	node := t.state.Nodes.Get(action.Node, p)
	if node == nil || !samePolicy(t.state.Policy(), p) {
		return false
	}
	return slices.Contains(planner.PlanNode(p, t.world(), node).Limited, action.Evict.Change)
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

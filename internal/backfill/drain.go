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

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// survey reads what a drain has to know. Unless the answer must be exact, the API server's cache gives the pods.
func (t *toucher) survey(ctx context.Context, name string, r schedule.Request, exact bool) (schedule.Survey, error) {
	o := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}
	if !exact {
		o.ResourceVersion = "0"
	}
	onNode, err := kube.All[corev1.Pod](ctx, t.state.Cluster.CoreV1().Pods(""), o)
	if err != nil {
		return schedule.Survey{}, fmt.Errorf("listing the node's pods: %w", err)
	}
	if len(onNode) == 0 {
		return schedule.Survey{}, nil
	}
	site := schedule.Site{Pods: onNode}
	// Our own copy has only as much of the status as the policy reads.
	site.Node, err = t.state.Cluster.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return schedule.Survey{}, fmt.Errorf("reading the node's status: %w", err)
	}

	budgets := map[string][]*policyv1.PodDisruptionBudget{}
	site.Budgets = func(pod *corev1.Pod) []*policyv1.PodDisruptionBudget {
		if _, read := budgets[pod.Namespace]; !read && err == nil {
			budgets[pod.Namespace], err = kube.All[policyv1.PodDisruptionBudget](ctx,
				t.state.Cluster.PolicyV1().PodDisruptionBudgets(pod.Namespace), metav1.ListOptions{})
		}
		return slices.DeleteFunc(slices.Clone(budgets[pod.Namespace]), func(b *policyv1.PodDisruptionBudget) bool {
			selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
			return err != nil || !selector.Matches(labels.Set(pod.Labels)) // An invalid one covers no pod.
		})
	}
	site.Refused = func(pod *corev1.Pod) bool { return evictPod(ctx, t.state.Cluster, pod, true) != nil }
	found := r.Survey(site, time.Now())
	if err != nil {
		return schedule.Survey{}, fmt.Errorf("listing disruption budgets: %w", err)
	}
	return found, nil
}

// round asks once for the eviction of each pod that is in the way. It returns why the node is not empty yet, or nil.
func (t *toucher) round(
	ctx context.Context, p *policy.Policy, name string, r schedule.Request,
) (schedule.Survey, error) {
	found, err := t.survey(ctx, name, r, false)
	if found.Obstacle == nil {
		return found, err
	}
	for _, pod := range found.Evict {
		if !t.stillDraining(p, name, r) {
			break
		}
		if err := evictPod(ctx, t.state.Cluster, pod, false); err != nil {
			found.Blockers = append(found.Blockers, fmt.Sprintf("%v (pod %s/%s)", err, pod.Namespace, pod.Name))
		}
	}
	return found, found.Obstacle
}

// stillDraining is asked before each eviction, so that a pause, a release or the rule's end stops a drain at once.
func (t *toucher) stillDraining(p *policy.Policy, name string, r schedule.Request) bool {
	node := t.state.Nodes.Get(name, p)
	return node != nil && samePolicy(t.state.Policy(), p) && r.StandsIn(planner.PlanNode(p, t.world(), node))
}

// evictPod returns nil if the pod is evicted or gone.
// Any refusal means to wait, even the 500 for a pod that has several budgets.
func evictPod(ctx context.Context, cluster kube.Cluster, pod *corev1.Pod, dryRun bool) error {
	// client-go would sit out a budget's Retry-After.
	request := cluster.CoreV1().RESTClient().Post().
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0)
	if dryRun { // Admission webhooks are told of a dry run only if the URL asks for it.
		request.Param("dryRun", metav1.DryRunAll)
	}
	err := request.Body(&policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		// This spares a new pod of the same name.
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}).Do(ctx).Error()
	result := "refused"
	switch cause, byBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); {
	case err == nil:
		result = "done"
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		return nil
	case byBudget:
		err = errors.New(cause.Message)
	}
	if !dryRun {
		metrics.Evictions.WithLabelValues(result).Inc()
	}
	return err
}

// Package pods says what Kubernetes does with a pod on a node that has certain labels and taints.
package pods

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// Selects reports whether the pod's node selector and required affinity match the node.
func Selects(spec *corev1.PodSpec, node *corev1.Node) bool {
	pod := corev1.Pod{Spec: corev1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}}
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(&pod).Match(node) // An invalid term matches nothing.
	return matches
}

// Untolerated returns those of the taints that keep a pod with these tolerations from being scheduled.
func Untolerated(tolerations []corev1.Toleration, taints []corev1.Taint) (all []corev1.Taint) {
	for i, t := range taints {
		if t.Effect != corev1.TaintEffectPreferNoSchedule &&
			!schedulinghelpers.TolerationsTolerateTaint(logr.Discard(), tolerations, &taints[i], true) {
			all = append(all, t)
		}
	}
	return all
}

// Fits reports whether labels and taints let the pod onto the node. It knows nothing of capacity.
func Fits(spec *corev1.PodSpec, node *corev1.Node) bool {
	named := cmp.Or(spec.NodeName, node.Name) == node.Name
	return named && len(Untolerated(spec.Tolerations, node.Spec.Taints)) == 0 && Selects(spec, node)
}

// EvictedAfter follows the taint eviction controller: for each NoExecute taint the first
// toleration that matches counts, and the shortest tolerationSeconds wins.
func EvictedAfter(pod *corev1.Pod, taints []corev1.Taint) (seconds int64, evicted bool) {
	for i := range taints {
		first := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.ToleratesTaint(logr.Discard(), &taints[i], true)
		})
		if first < 0 {
			return 0, true
		}
		limit := pod.Spec.Tolerations[first].TolerationSeconds
		if limit == nil {
			continue
		}
		if !evicted || *limit < seconds {
			seconds, evicted = max(*limit, 0), true
		}
	}
	return seconds, evicted
}

// Ready returns the pod's Ready condition, or nil unless that is true and the pod is not terminating.
func Ready(pod *corev1.Pod) *corev1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// NodeReady returns a node's Ready condition. Its Status is empty if the node has reported none.
func NodeReady(node *corev1.Node) corev1.NodeCondition {
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady
	})
	if i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// NodeIsDown reports whether a node is known not to be Ready.
func NodeIsDown(node *corev1.Node) bool {
	return cmp.Or(NodeReady(node).Status, corev1.ConditionTrue) != corev1.ConditionTrue
}

// Finished reports whether the pod has run to its end.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Mirror reports whether the pod is a static one, which its kubelet runs whatever the API says.
func Mirror(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return static
}

// Owner returns KIND/NAME of the pod's workload. A pod without a controller is its own.
func Owner(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return "Pod/" + pod.Name
	}
	if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; owner.Kind == "ReplicaSet" && hash != "" {
		if deployment, ok := strings.CutSuffix(owner.Name, "-"+hash); ok {
			return "Deployment/" + deployment
		}
	}
	return owner.Kind + "/" + owner.Name
}

// OfDaemonSet reports whether a DaemonSet controls the pod.
func OfDaemonSet(pod *corev1.Pod) bool { return strings.HasPrefix(Owner(pod), "DaemonSet/") }

// AsksNotToBeDisrupted reports whether the pod has the mark for that of
// Karpenter, the cluster autoscaler or Cluster API.
func AsksNotToBeDisrupted(pod *corev1.Pod, now time.Time) bool {
	karpenter := pod.Annotations["karpenter.sh/do-not-disrupt"]
	duration, err := time.ParseDuration(karpenter)
	if err == nil && now.Before(ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp).Add(duration)) {
		return true
	}
	return karpenter == "true" || pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false" ||
		pod.Labels["cluster.x-k8s.io/drain"] == "wait-completed"
}

// DaemonTolerations are those that the DaemonSet controller gives each pod.
var DaemonTolerations = []corev1.Toleration{
	{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute},
	{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute},
	{Key: corev1.TaintNodeDiskPressure, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
	{Key: corev1.TaintNodeMemoryPressure, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
	{Key: corev1.TaintNodePIDPressure, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
	{Key: corev1.TaintNodeUnschedulable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
}

// RulesOut reports whether the pod could not go on the node whichever labels that is yet to get.
// If it could, lacking names the labels that it would need.
func RulesOut(spec *corev1.PodSpec, node *corev1.Node) (ruledOut bool, lacking []string) {
	if cmp.Or(spec.NodeName, node.Name) != node.Name || len(Untolerated(spec.Tolerations, node.Spec.Taints)) > 0 {
		return true, nil
	}
	for key, value := range spec.NodeSelector {
		if found, has := node.Labels[key]; !has {
			lacking = append(lacking, key)
		} else if found != value {
			return true, nil
		}
	}
	slices.Sort(lacking)
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil ||
		spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false, lacking
	}
	var possible [][]string
	for _, term := range spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		if more, ok := lackingFor(term, node); ok {
			possible = append(possible, more)
		}
	}
	if len(possible) == 0 {
		return true, nil
	}
	return false, append(lacking, slices.MinFunc(possible, func(a, b []string) int { return len(a) - len(b) })...)
}

// lackingFor returns the labels that a node lacks for a term, or false if it fails the term for another reason.
func lackingFor(term corev1.NodeSelectorTerm, node *corev1.Node) (lacking []string, ok bool) {
	rest := corev1.NodeSelectorTerm{MatchFields: term.MatchFields}
	for _, r := range term.MatchExpressions {
		_, has := node.Labels[r.Key]
		if has || r.Operator == corev1.NodeSelectorOpNotIn || r.Operator == corev1.NodeSelectorOpDoesNotExist {
			rest.MatchExpressions = append(rest.MatchExpressions, r)
		} else {
			lacking = append(lacking, r.Key)
		}
	}
	if len(rest.MatchExpressions)+len(rest.MatchFields) == 0 {
		return lacking, len(lacking) > 0 // An empty term matches no node.
	}
	selector := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{rest}}
	// An invalid term matches none either.
	matches, _ := nodeaffinity.NewLazyErrorNodeSelector(selector).Match(node)
	return lacking, matches
}

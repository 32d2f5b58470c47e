package forecast

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Impact is what the changes do to pods.
type Impact struct {
	Evicted []Workload `json:"evicted"`
	// Unschedulable holds the workloads that have a node to run on now, and will have none.
	Unschedulable []Workload `json:"unschedulable"`
}

// Workload is the pods of one owner.
type Workload struct {
	Namespace string `json:"namespace"`
	// Owner is KIND/NAME. A pod without a controller is its own owner.
	Owner string `json:"owner"`
	Pods  []Pod  `json:"pods"`
}

// Pod is one that is evicted, or could not be placed again.
type Pod struct {
	Name string `json:"name"`
	Node string `json:"node,omitempty"`
	// AfterSeconds is how long an evicted pod tolerates the taint.
	AfterSeconds int64 `json:"afterSeconds,omitempty"`
}

// Assessor works out an Impact from pods that it is shown one at a time, so that
// they need never all be in memory.
type Assessor struct {
	fleet                  *fleet
	evicted, unschedulable map[workloadKey][]Pod
}

type workloadKey struct{ namespace, owner string }

// NewAssessor returns an Assessor for a forecast of the given nodes.
func NewAssessor(f *Forecast, nodes Nodes) *Assessor {
	return &Assessor{fleet: newFleet(f, nodes), evicted: map[workloadKey][]Pod{}, unschedulable: map[workloadKey][]Pod{}}
}

// Add takes a pod into account.
func (a *Assessor) Add(pod *corev1.Pod) {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey] // Its kubelet runs it whatever the API says.
	if static || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return
	}
	key := workloadKey{pod.Namespace, ownerOf(pod)}
	if node := a.fleet.byName[pod.Spec.NodeName]; node != nil {
		if after, evicted := evictedAfter(pod, node.evicting); evicted {
			a.evicted[key] = append(a.evicted[key], Pod{Name: pod.Name, Node: pod.Spec.NodeName, AfterSeconds: after})
		}
	}
	// A DaemonSet's pod is tied to its node, and is not meant to move.
	if !strings.HasPrefix(key.owner, "DaemonSet/") && a.fleet.strands(pod) {
		a.unschedulable[key] = append(a.unschedulable[key], Pod{Name: pod.Name, Node: pod.Spec.NodeName})
	}
}

// Impact returns the result, in order.
func (a *Assessor) Impact() *Impact {
	return &Impact{Evicted: workloads(a.evicted), Unschedulable: workloads(a.unschedulable)}
}

func workloads(pods map[workloadKey][]Pod) []Workload {
	all := []Workload{}
	for _, key := range slices.SortedFunc(maps.Keys(pods), func(a, b workloadKey) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.owner, b.owner))
	}) {
		slices.SortFunc(pods[key], func(a, b Pod) int { return cmp.Compare(a.Name, b.Name) })
		all = append(all, Workload{Namespace: key.namespace, Owner: key.owner, Pods: pods[key]})
	}
	return all
}

// evictedAfter follows the taint eviction controller: for each taint the first
// toleration that matches counts, and the shortest tolerationSeconds wins.
func evictedAfter(pod *corev1.Pod, taints []corev1.Taint) (seconds int64, evicted bool) {
	for i := range taints {
		first := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.ToleratesTaint(logr.Discard(), &taints[i], true)
		})
		if first < 0 {
			return 0, true
		}
		if limit := pod.Spec.Tolerations[first].TolerationSeconds; limit != nil && (!evicted || *limit < seconds) {
			seconds, evicted = max(*limit, 0), true
		}
	}
	return seconds, evicted
}

func ownerOf(pod *corev1.Pod) string {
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

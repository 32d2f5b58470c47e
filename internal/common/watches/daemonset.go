package watches

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/policy"
)

// DaemonSet is as much of one, and of its pods, as until reads.
type DaemonSet struct {
	uid      types.UID
	template *corev1.PodSpec
	// byNode has nearly always one pod for a node, and two during a rollout.
	byNode map[string][]Pod
}

// Pod is as much of one as until reads.
type Pod struct {
	name, node string
	owner      types.UID
	// ready is empty unless the pod is Ready, and changes whenever it becomes so anew.
	ready string
	// created and readySince are Unix times.
	created, readySince int64
}

// NewDaemonSet returns one that has no pods yet.
func NewDaemonSet(set *appsv1.DaemonSet) *DaemonSet {
	return &DaemonSet{uid: set.UID, template: templateOf(set), byNode: map[string][]Pod{}}
}

// templateOf returns what says where a DaemonSet puts its pods.
func templateOf(set *appsv1.DaemonSet) *corev1.PodSpec {
	spec := &set.Spec.Template.Spec
	return &corev1.PodSpec{NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations}
}

// TrimPod reduces a pod.
func TrimPod(pod *corev1.Pod) Pod {
	p := Pod{name: pod.Name, node: pod.Spec.NodeName, created: pod.CreationTimestamp.Unix()}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		p.owner = unique.Make(owner.UID).Value()
	}
	if ready := pods.Ready(pod); ready != nil {
		// Containers that restart quickly can leave the condition as it was.
		text := fmt.Append(nil, pod.UID, ready.LastTransitionTime.Unix())
		p.readySince = ready.LastTransitionTime.Unix()
		for _, c := range pod.Status.ContainerStatuses {
			if c.State.Running != nil {
				p.readySince = max(p.readySince, c.State.Running.StartedAt.Unix())
			}
			text = fmt.Append(text, c.ContainerID, c.RestartCount)
		}
		digest := sha256.Sum256(text)
		p.ready = hex.EncodeToString(digest[:6])
	}
	return p
}

// Put takes in a pod, and reports whether that changes anything. One that the DaemonSet does not control is left out.
func (d *DaemonSet) Put(p Pod) bool {
	if slices.Contains(d.byNode[p.node], p) {
		return false
	}
	had := d.remove(p)
	if p.node == "" || p.owner != d.uid {
		return had
	}
	d.byNode[p.node] = append(d.byNode[p.node], p)
	return true
}

func (d *DaemonSet) remove(p Pod) bool {
	before := d.byNode[p.node]
	rest := slices.DeleteFunc(before, func(other Pod) bool { return other.name == p.name })
	setOrDelete(d.byNode, p.node, rest)
	return len(rest) < len(before)
}

// On returns the state of the DaemonSet on a node.
func (d *DaemonSet) On(node *corev1.Node) policy.Daemon {
	found := policy.Daemon{Template: d.template}
	for _, p := range d.byNode[node.Name] {
		if p.created < node.CreationTimestamp.Unix() { // It ran on an earlier Node of that name.
			continue
		}
		found.Placed = true
		if p.ready != "" {
			found.Ready = append(found.Ready, p.ready)
			found.ReadySince = time.Unix(max(p.readySince, found.ReadySince.Unix()), 0)
		}
	}
	return found
}

package workloads

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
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
}

// NewDaemonSet returns one that has no pods yet.
func NewDaemonSet(set *appsv1.DaemonSet) *DaemonSet {
	spec := &set.Spec.Template.Spec
	return &DaemonSet{
		uid: set.UID, byNode: map[string][]Pod{},
		template: &corev1.PodSpec{NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations},
	}
}

// Trim reduces a pod.
func Trim(pod *corev1.Pod) Pod {
	p := Pod{name: pod.Name, node: pod.Spec.NodeName}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		p.owner = unique.Make(owner.UID).Value()
	}
	if ready := pods.Ready(pod); ready != nil {
		// Containers that restart quickly can leave the condition as it was.
		text := fmt.Append(nil, pod.UID, ready.LastTransitionTime.Unix())
		for _, c := range pod.Status.ContainerStatuses {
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
	if d.byNode[p.node] = rest; len(rest) == 0 {
		delete(d.byNode, p.node)
	}
	return len(rest) < len(before)
}

// On returns how the DaemonSet stands on a node.
func (d *DaemonSet) On(node string) policy.Daemon {
	found := policy.Daemon{Template: d.template, Placed: len(d.byNode[node]) > 0}
	for _, p := range d.byNode[node] {
		if p.ready != "" {
			found.Ready = append(found.Ready, p.ready)
		}
	}
	return found
}

var errMissing = errors.New("it does not exist")

// followDaemonSet watches its pods by its own selector, which cannot change while it exists.
func (s *Set) followDaemonSet(ctx context.Context, w *watch, key string) {
	namespace, name, _ := strings.Cut(key, "/")
	var current *DaemonSet
	stopPods := func() {}
	defer func() { stopPods() }()
	kube.FollowOne(ctx, s.cluster.AppsV1().DaemonSets(namespace), name, func(set *appsv1.DaemonSet) {
		if set == nil {
			stopPods()
			current = nil
			s.update(func() []string { return w.settle(errMissing) })
			return
		}
		next := NewDaemonSet(set)
		if current != nil && current.uid == next.uid {
			s.update(func() []string {
				if equality.Semantic.DeepEqual(current.template, next.template) {
					return nil // Its status changes with every pod.
				}
				current.template = next.template
				return allNodes
			})
			return
		}
		stopPods()
		current = next
		s.update(func() []string { return w.settle(ErrUnread) })
		stopPods = s.followPods(ctx, podMirror{s, w, next}, set)
	}, func(err error) { s.failed(w, err) })
}

func (s *Set) followPods(ctx context.Context, to podMirror, set *appsv1.DaemonSet) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() {
		kube.Follow(ctx, s.cluster.CoreV1().Pods(set.Namespace), metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}, to)
	})
	return func() {
		cancel()
		group.Wait()
	}
}

type podMirror struct {
	set       *Set
	watch     *watch
	daemonSet *DaemonSet
}

func (podMirror) Trim(object runtime.Object) Pod {
	return Trim(object.(*corev1.Pod)) //nolint:errcheck // The collection is of Pods.
}

func (m podMirror) Replace(all []Pod) {
	listed := &DaemonSet{uid: m.daemonSet.uid, byNode: make(map[string][]Pod, len(all))}
	for _, p := range all {
		listed.Put(p)
	}
	m.set.update(func() []string {
		m.daemonSet.byNode, m.watch.daemonSet = listed.byNode, m.daemonSet
		m.watch.settle(nil)
		return allNodes
	})
}

func (m podMirror) Put(p Pod)    { m.change(p, m.daemonSet.Put) }
func (m podMirror) Delete(p Pod) { m.change(p, m.daemonSet.remove) }

func (m podMirror) change(p Pod, do func(Pod) bool) {
	m.set.update(func() []string {
		if do(p) {
			return []string{p.node}
		}
		return nil
	})
}

func (m podMirror) Health(err error) { m.set.health(m.watch, err) }

func (s *Set) health(w *watch, err error) {
	if err != nil {
		s.failed(w, err)
	} else {
		s.update(func() []string { return w.settle(nil) })
	}
}

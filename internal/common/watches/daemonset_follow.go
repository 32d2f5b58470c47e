package watches

import (
	"context"
	"errors"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

var errMissing = errors.New("it does not exist")

func (s *Workloads) followDaemonSet(ctx context.Context, key string, w *watch[workload]) {
	namespace, name, _ := strings.Cut(key, "/")
	var current *appsv1.DaemonSet
	stopPods := func() {}
	defer func() { stopPods() }()
	// The pods are watched by the DaemonSet's own selector, which cannot change while it exists.
	restart := func() {
		stopPods()
		if current == nil {
			w.settle(errMissing)
			return
		}
		stopPods = s.followPods(ctx, current, w)
	}
	changed := func(set *appsv1.DaemonSet) {
		// Its status changes with every pod, and its generation only with its spec.
		same := set != nil && current != nil && set.UID == current.UID && set.Generation == current.Generation
		current = set
		if !same {
			restart()
		}
	}
	health := func(err error) {
		if err != nil {
			w.health(s.explained(err))
		} else if w.failure() != nil {
			restart()
		}
	}
	kube.FollowOne(ctx, s.cluster.AppsV1().DaemonSets(namespace), name, changed, health)
}

func (s *Workloads) followPods(ctx context.Context, set *appsv1.DaemonSet, w *watch[workload]) (stop func()) {
	var replaced bool
	w.update(func(held *workload) { replaced = held.daemonSet == nil || held.daemonSet.uid != set.UID })
	if replaced {
		w.settle(ErrUnread)
	}
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() {
		selection := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}
		kube.Follow(ctx, s.cluster.CoreV1().Pods(set.Namespace), selection, podMirror{s, w, set})
	})
	return func() {
		cancel()
		group.Wait()
	}
}

type podMirror struct {
	workloads *Workloads
	watch     *watch[workload]
	owner     *appsv1.DaemonSet
}

func (podMirror) Trim(object runtime.Object) Pod {
	return TrimPod(object.(*corev1.Pod)) //nolint:errcheck // The collection is of Pods.
}

func (m podMirror) Replace(all []Pod) {
	listed := NewDaemonSet(m.owner)
	for _, p := range all {
		listed.Put(p)
	}
	m.watch.replace(workload{daemonSet: listed})
}

func (m podMirror) Put(p Pod)    { m.change(p, (*DaemonSet).Put) }
func (m podMirror) Delete(p Pod) { m.change(p, (*DaemonSet).remove) }

func (m podMirror) change(p Pod, do func(*DaemonSet, Pod) bool) {
	var changed bool
	m.watch.update(func(w *workload) { changed = do(w.daemonSet, p) })
	if changed {
		m.workloads.nodeChanged(p.node)
	}
}

func (m podMirror) Health(err error) { m.watch.health(m.workloads.explained(err)) }

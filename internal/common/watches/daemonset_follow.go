package watches

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

var errMissing = errors.New("it does not exist")

func (s *Workloads) followDaemonSet(ctx context.Context, key string, w *watch[workload]) {
	namespace, name, _ := strings.Cut(key, "/")
	var current atomic.Pointer[appsv1.DaemonSet]
	stopPods := func() {}
	defer func() { stopPods() }()
	// The pods are watched by the DaemonSet's own selector, which cannot change while it exists.
	restart := func() {
		stopPods()
		if current.Load() == nil {
			w.settle(errMissing)
			return
		}
		stopPods = s.followPods(ctx, podMirror{s, w, &current})
	}
	changed := func(set *appsv1.DaemonSet) {
		old := current.Load()
		if set == nil || old == nil || set.UID != old.UID {
			stopPods()
			current.Store(set)
			restart()
			return
		}
		current.Store(set)
		// Its status changes with every pod.
		if template := templateOf(set); !equality.Semantic.DeepEqual(template, templateOf(old)) {
			w.update(func(held *workload) {
				if held.daemonSet != nil {
					held.daemonSet.template = template
				}
			})
			s.nodeChanged("")
		}
	}
	failed := false
	health := func(err error) {
		if err != nil {
			w.health(s.explained(err))
		} else if failed {
			restart()
		}
		failed = err != nil
	}
	kube.FollowOne(ctx, s.cluster.AppsV1().DaemonSets(namespace), name, changed, health)
}

func (s *Workloads) followPods(ctx context.Context, m podMirror) (stop func()) {
	set, w := m.owner.Load(), m.watch
	var replaced bool
	w.update(func(held *workload) { replaced = held.daemonSet == nil || held.daemonSet.uid != set.UID })
	if replaced {
		w.settle(ErrUnread)
	}
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() {
		selection := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}
		kube.Follow(ctx, s.cluster.CoreV1().Pods(set.Namespace), selection, m)
	})
	return func() {
		cancel()
		group.Wait()
	}
}

type podMirror struct {
	workloads *Workloads
	watch     *watch[workload]
	owner     *atomic.Pointer[appsv1.DaemonSet]
}

func (podMirror) Trim(object runtime.Object) Pod {
	return TrimPod(object.(*corev1.Pod)) //nolint:errcheck // The collection is of Pods.
}

func (m podMirror) Replace(all []Pod) {
	listed := NewDaemonSet(m.owner.Load())
	for _, p := range all {
		listed.Put(p)
	}
	m.watch.replace(workload{daemonSet: listed})
	// The template may have changed during the list.
	m.watch.update(func(w *workload) { w.daemonSet.template = templateOf(m.owner.Load()) })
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

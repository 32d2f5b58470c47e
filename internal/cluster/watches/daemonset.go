package watches

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/policy"
)

// DaemonSet is as much of one as until reads.
type DaemonSet struct {
	uid      types.UID
	selector string
	// template says where it puts its pods.
	template *corev1.PodSpec
}

// Pod is as much of one as until reads.
type Pod struct {
	node  string
	owner types.UID
	// ready is empty unless the pod is Ready, and changes whenever it becomes so anew.
	ready string
	// created and readySince are Unix times.
	created, readySince int64
}

// TrimDaemonSet reduces a DaemonSet.
func TrimDaemonSet(set *appsv1.DaemonSet) *DaemonSet {
	spec := &set.Spec.Template.Spec
	template := &corev1.PodSpec{
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector,
		Affinity: spec.Affinity, Tolerations: spec.Tolerations,
	}
	return &DaemonSet{uid: set.UID, selector: metav1.FormatLabelSelector(set.Spec.Selector), template: template}
}

// TrimPod reduces a pod.
func TrimPod(pod *corev1.Pod) Pod {
	p := Pod{node: pod.Spec.NodeName, created: pod.CreationTimestamp.Unix()}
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

// On returns the state of the DaemonSet on a node that has these pods.
func (d *DaemonSet) On(node *corev1.Node, pods []Pod) policy.Daemon {
	found := policy.Daemon{Template: d.template}
	for _, p := range pods {
		ofAnEarlierNode := p.created < node.CreationTimestamp.Unix()
		if ofAnEarlierNode || p.owner != d.uid {
			continue
		}
		found.HasPod = true
		if p.ready != "" {
			found.Ready = append(found.Ready, p.ready)
			found.ReadySince = time.Unix(max(p.readySince, found.ReadySince.Unix()), 0)
		}
	}
	return found
}

var errMissing = errors.New("it does not exist")

// daemonWatch follows a DaemonSet, and its pods by its own selector.
type daemonWatch struct {
	set  *kube.Cache[*DaemonSet]
	pods *kube.Cache[Pod]
}

func newDaemonWatch(cluster kube.Cluster, key string, changed func(node string)) *daemonWatch {
	namespace, name, _ := strings.Cut(key, "/")
	w := &daemonWatch{}
	w.set = kube.NewCache(TrimDaemonSet, kube.CacheOptions[*DaemonSet]{
		Open: kube.Named(cluster.AppsV1().DaemonSets(namespace), name).Open,
		Changed: func(old, now **DaemonSet) {
			if old == nil { // It may be another DaemonSet. A selector cannot change otherwise.
				w.pods.Relist()
			}
			if old == nil || !reflect.DeepEqual(old, now) { // Its status changes with every pod.
				changed("")
			}
		},
	})
	w.pods = kube.NewCache(TrimPod, kube.CacheOptions[Pod]{
		Open: func(ctx context.Context) (kube.Objects, error) {
			var set *DaemonSet
			if !w.set.Await(ctx, func() bool { set = w.set.Any(); return set != nil }) {
				return kube.Objects{}, ctx.Err()
			}
			return kube.Select(cluster.CoreV1().Pods(namespace), metav1.ListOptions{LabelSelector: set.selector}), nil
		},
		Group: func(p Pod) string { return p.node },
		Changed: func(old, now *Pod) {
			if either := cmp.Or(now, old); either == nil {
				changed("")
			} else if either.node != "" && !ptr.Equal(old, now) {
				changed(either.node)
			}
		},
	})
	return w
}

func (w *daemonWatch) Run(ctx context.Context) {
	go w.pods.Run(ctx)
	w.set.Run(ctx)
}

func (w *daemonWatch) Err() error {
	if err := w.set.Err(); err != nil || w.set.Any() == nil {
		return cmp.Or(err, errMissing)
	}
	return w.pods.Err()
}

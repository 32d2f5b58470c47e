package auditquery

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// ReadPods reads the logs of all replicas, and of each one's last restart. One
// that cannot be read does not stop the rest.
func (q *Query) ReadPods(ctx context.Context, cluster kube.Cluster) error {
	pods, err := replicas(ctx, cluster)
	if err != nil {
		return err
	}
	var errs []error
	for i := range pods {
		if restarted(&pods[i]) {
			// The node may have collected that container's log already.
			_ = q.readPod(ctx, cluster, pods[i].Name, corev1.PodLogOptions{Previous: true})
		}
		errs = append(errs, q.readPod(ctx, cluster, pods[i].Name, corev1.PodLogOptions{}))
	}
	return errors.Join(errs...)
}

// FollowPods streams the logs of all replicas, new ones too, until ctx ends.
func (q *Query) FollowPods(ctx context.Context, cluster kube.Cluster, failed func(error)) error {
	pods, err := replicas(ctx, cluster)
	if err != nil {
		return err
	}
	var group sync.WaitGroup
	defer group.Wait()
	var mu sync.Mutex
	streaming, ended := map[string]bool{}, map[string]*metav1.Time{}
	for {
		mu.Lock()
		for i := range pods {
			name := pods[i].Name
			if streaming[name] {
				continue
			}
			streaming[name] = true
			options := corev1.PodLogOptions{Follow: true, SinceTime: ended[name]}
			group.Go(func() {
				err := q.readPod(ctx, cluster, name, options)
				mu.Lock()
				defer mu.Unlock()
				if streaming[name] = false; err == nil {
					ended[name] = new(metav1.Now())
				} else if ctx.Err() == nil {
					failed(err)
				}
			})
		}
		mu.Unlock()
		if !kube.Sleep(ctx, 2*time.Second) {
			return nil
		}
		pods, _ = replicas(ctx, cluster) // There may be none in the middle of a restart.
	}
}

// replicas returns the pods that have a log.
func replicas(ctx context.Context, cluster kube.Cluster) ([]corev1.Pod, error) {
	list, err := cluster.CoreV1().Pods(cluster.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: names.PodSelector, FieldSelector: "status.phase!=Pending",
	})
	if err != nil {
		return nil, fmt.Errorf("listing taintkeeper's pods: %w", err)
	}
	if len(list.Items) == 0 {
		return nil, fmt.Errorf("no taintkeeper pod has started in namespace %s; name log files instead, or - for standard input", cluster.Namespace)
	}
	return list.Items, nil
}

func restarted(pod *corev1.Pod) bool {
	for _, container := range pod.Status.ContainerStatuses {
		if container.Name == names.App && container.RestartCount > 0 {
			return true
		}
	}
	return false
}

func (q *Query) readPod(ctx context.Context, cluster kube.Cluster, name string, options corev1.PodLogOptions) error {
	options.Container = names.App
	stream, err := cluster.CoreV1().Pods(cluster.Namespace).GetLogs(name, &options).Stream(ctx)
	if err == nil {
		err = errors.Join(q.Read(stream), stream.Close())
	}
	if err != nil {
		return fmt.Errorf("reading the log of pod %s: %w", name, err)
	}
	return nil
}

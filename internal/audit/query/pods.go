package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/taintkeeper/taintkeeper/internal/audit/journal"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// ReadCluster reads the journal and the logs of all replicas. What cannot be read does not stop the rest.
// A caller who may read only the journal is warned.
func (q *Query) ReadCluster(ctx context.Context, cluster kube.Cluster, warn func(error)) error {
	// The journal comes first, so that the logs have all that it has from them.
	stored, journalErr := journal.Read(ctx, cluster)
	err := q.readPods(ctx, cluster)
	if stored == nil {
		return errors.Join(err, journalErr)
	}
	q.addJournal(stored.All())
	switch {
	case errors.Is(err, errNoPods):
	case apierrors.IsForbidden(err):
		warn(errors.New("you may not read the replicas' logs, so only what the journal keeps is shown"))
	default:
		return err
	}
	return nil
}

// readPods also reads the log of each replica's last restart.
func (q *Query) readPods(ctx context.Context, cluster kube.Cluster) error {
	pods, err := startedPods(ctx, cluster)
	if err != nil {
		return err
	}
	errs := make([]error, len(pods))
	var group sync.WaitGroup
	for i := range pods {
		if restarted(&pods[i]) {
			// The node may have collected that container's log already.
			group.Go(func() { _ = q.readPod(ctx, cluster, &pods[i], corev1.PodLogOptions{Previous: true}) })
		}
		group.Go(func() { errs[i] = q.readPod(ctx, cluster, &pods[i], corev1.PodLogOptions{}) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// FollowPods streams the logs of all replicas, new ones too, from a time on and until ctx ends.
func (q *Query) FollowPods(ctx context.Context, cluster kube.Cluster, since time.Time, failed func(error)) {
	var group sync.WaitGroup
	defer group.Wait()
	var mu sync.Mutex
	streaming, ended := map[string]bool{}, map[string]*metav1.Time{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		pods, _ := startedPods(ctx, cluster) // There may be none in the middle of a restart.
		mu.Lock()
		for i := range pods {
			pod, name := &pods[i], pods[i].Name
			if streaming[name] {
				continue
			}
			streaming[name] = true
			options := corev1.PodLogOptions{Follow: true, SinceTime: cmp.Or(ended[name], &metav1.Time{Time: since})}
			group.Go(func() {
				start := time.Now()
				err := q.readPod(ctx, cluster, pod, options)
				mu.Lock()
				defer mu.Unlock()
				streaming[name] = false
				switch {
				case err == nil:
					ended[name] = new(metav1.Now())
				case time.Since(start) > retryWindow:
					// It had been working. Only what is still known to have been shown is read again.
					ended[name] = &metav1.Time{Time: time.Now().Add(-retryWindow / 2)}
				}
				if err != nil && ctx.Err() == nil {
					failed(err)
				}
			})
		}
		mu.Unlock()
	}, 2*time.Second)
}

var errNoPods = errors.New("no taintkeeper pod has started")

// startedPods returns the pods that have a log.
func startedPods(ctx context.Context, cluster kube.Cluster) ([]corev1.Pod, error) {
	list, err := cluster.CoreV1().Pods(cluster.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: names.PodSelector, FieldSelector: "status.phase!=Pending",
	})
	if err != nil {
		return nil, fmt.Errorf("listing taintkeeper's pods: %w", err)
	}
	if len(list.Items) == 0 {
		return nil, fmt.Errorf("%w in namespace %s; name log files instead, or - for standard input",
			errNoPods, cluster.Namespace)
	}
	return list.Items, nil
}

func restarted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.Name == names.App && c.RestartCount > 0
	})
}

// nodeWait is how long a node may stay silent. The API server would wait 30 s for a dead one.
const nodeWait = 5 * time.Second

func (q *Query) readPod(
	ctx context.Context, cluster kube.Cluster, pod *corev1.Pod, options corev1.PodLogOptions,
) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(nodeWait, func() { cancel(fmt.Errorf("node %s did not answer", pod.Spec.NodeName)) })
	defer silence.Stop()

	options.Container = names.App
	stream, err := cluster.CoreV1().Pods(cluster.Namespace).GetLogs(pod.Name, &options).Stream(ctx)
	if err == nil {
		defer stream.Close()
		silence.Stop()
		err = q.Read(readerFunc(func(p []byte) (int, error) {
			if !options.Follow { // A log that is followed is silent most of the time.
				silence.Reset(nodeWait)
				defer silence.Stop()
			}
			return stream.Read(p)
		}))
	}
	if err != nil && !errors.Is(err, ErrUnrecognised) { // A replica that failed to start has logged only why.
		return fmt.Errorf("reading the log of pod %s: %w", pod.Name, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

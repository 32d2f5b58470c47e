//go:build linux

package kubelets

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// slowPod is Ready some seconds after each start.
func slowPod(app string, seconds int, more string) string {
	return fmt.Sprintf(`selector: {matchLabels: {app: %s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {terminationGracePeriodSeconds: 1, %s
  containers: [{name: c, image: %q, readinessProbe: {exec: {command: [/pause, probe]}, initialDelaySeconds: %d, periodSeconds: 1, timeoutSeconds: 10}}]}}`,
		app, more, pauseImage, seconds)
}

// watchPods shows check the pods of the namespace default after every change, until stop is called.
func (s site) watchPods(check func(all map[string]*corev1.Pod)) (stop func()) {
	ctx, cancel := context.WithCancel(s.T.Context())
	list, changes := harness.Watch[*corev1.Pod](ctx, s.H, s.Client.CoreV1().Pods("default"))
	all := map[string]*corev1.Pod{}
	for i, pod := range list.Items {
		all[pod.Name] = &list.Items[i]
	}
	var group sync.WaitGroup
	group.Go(func() {
		for change, pod := range changes {
			all[pod.Name] = pod
			if change == watch.Deleted {
				delete(all, pod.Name)
			}
			check(all)
		}
	})
	return func() {
		cancel()
		group.Wait()
	}
}

func countReady(all map[string]*corev1.Pod, app string) (n int) {
	for _, pod := range all {
		if pod.Labels["app"] == app && pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}) {
			n++
		}
	}
	return n
}

func (s site) awaitDeployment(name string) {
	s.Kubectl("rollout", "status", "deployment", name, "--namespace=default", "--timeout=2m")
}

func slowDaemonSet(s site) {
	const starting = "example.com/starting:NoSchedule"
	host := s.idleHost()
	s.powerOff(host)
	s.Kubectl("delete", "node", host)
	s.Apply(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: driver, namespace: default}, spec: {` +
		slowPod("driver", 8, "nodeSelector: {pool: new}, tolerations: [{key: example.com/starting, operator: Exists}],") + `}}`)
	s.Apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: work, namespace: default}, spec: {` + slowPod("work", 0, "nodeSelector: {pool: new},") + `}}`)
	s.Policy(protected + "- {name: agents, nodeSelector: pool=new, protected: true, taints: '" + starting + "', until: {daemonSets: default/driver, again: OnReboot}}")
	s.awaitStatus(0)

	stop := s.watchPods(func(all map[string]*corev1.Pod) {
		for _, pod := range all {
			if pod.Labels["app"] == "work" && pod.Spec.NodeName != "" {
				assert.Equal(s.T, 1, countReady(all, "driver"), "the workload was placed before the driver was ready")
			}
		}
	})
	s.powerOn(host, "pool=new")
	s.awaitDeployment("work")
	stop()

	s.powerOff(host)
	s.powerOn(host, "")
	harness.Eventually(s.H, true, func() bool { return slices.Contains(harness.TaintsOf(s.Get(host)), starting) })
	s.Gets(host)
	require.Equal(s.T, "1 true", s.Kubectl("get", "pods", "--namespace=default", "-l", "app=driver",
		"-ojsonpath={.items[0].status.containerStatuses[0]['restartCount','ready']}"))
	s.Kubectl("delete", "deployment/work", "daemonset/driver", "--namespace=default", "--cascade=foreground")
	s.Kubectl("label", "node", host, "pool-")
}

func retirement(s site) {
	s.Kubectl("cordon", "n3")
	s.Apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: shop, namespace: default}, spec: {replicas: 3, ` + slowPod("shop", 2, "") + `}}`)
	s.Apply(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: shop, namespace: default}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: shop}}}}`)
	s.awaitDeployment("shop")
	s.Kubectl("uncordon", "n3")
	s.awaitReady("n3")

	fewest := 3
	stop := s.watchPods(func(all map[string]*corev1.Pod) { fewest = min(fewest, countReady(all, "shop")) })
	s.Policy(protected + "- {name: retire, nodeNames: [n1, n2], taints: '" + evict + "', maxEvictingNodes: 2}\nevictionInterval: 1s")
	s.Must(cluster.AwaitUpTo(2*time.Minute, func() error {
		if got := slices.Concat(harness.TaintsOf(s.Get("n1")), harness.TaintsOf(s.Get("n2"))); !slices.Equal(got, []string{evict, evict}) {
			return fmt.Errorf("the nodes have %v", got)
		}
		return nil
	}))
	s.awaitDeployment("shop")
	stop()
	require.Equal(s.T, 2, fewest, "one pod at a time was to be unavailable")
	s.Kubectl("delete", "deployment/shop", "pdb/shop", "--namespace=default", "--cascade=foreground")
	s.Policy(protected)
	s.Gets("n1")
	s.Gets("n2")
	s.Kubectl("rollout", "restart", "deployment", names.App) // Both replicas are on n3.
	s.awaitRollout()
}

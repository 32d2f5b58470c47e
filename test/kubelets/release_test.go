//go:build linux

package kubelets

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

// makeDeploy installs or upgrades a source tree's chart as the README does.
func (s site) makeDeploy(tree, image string, helmFlags ...string) error {
	_, err := cluster.Output(s.Command("make", "-C", tree, "deploy", "IMAGE="+image, "HELM_FLAGS="+strings.Join(helmFlags, " ")))
	return err
}

// deploy upgrades to this tree's chart with only the given values, and waits for its replicas.
func (s site) deploy(values ...string) {
	s.T.Helper()
	flags := []string{"--reset-values"}
	for _, value := range values {
		flags = append(flags, "--set="+value)
	}
	s.Must(s.makeDeploy(cluster.Root(), newImage, flags...))
	s.awaitRollout()
}

func (s site) helm(args ...string) string {
	s.T.Helper()
	helm, err := cluster.Tool("helm")
	s.Must(err)
	out, err := cluster.Output(s.Command(helm, append(args, "--namespace="+names.Namespace)...))
	s.Must(err)
	return out
}

// awaitRollout waits until only the two wanted pods are left, and the API server reaches them.
func (s site) awaitRollout() {
	s.T.Helper()
	s.Kubectl("rollout", "status", "deployment", names.App, "--timeout=3m")
	s.Await(func() error {
		if pods, hosts := s.pods(), s.replicaHosts(); len(pods) != 2 || len(hosts) != 2 {
			return fmt.Errorf("%d pods, and those that are ready are on %v", len(pods), hosts)
		}
		return s.Reached()
	})
}

func (s site) pods() []corev1.Pod {
	list, err := s.Client.CoreV1().Pods(names.Namespace).List(s.T.Context(), metav1.ListOptions{LabelSelector: names.PodSelector})
	s.Must(err)
	return list.Items
}

// replicaHosts returns, in order, the node of each replica that is ready.
func (s site) replicaHosts() (hosts []string) {
	for _, pod := range s.pods() {
		if pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}) {
			hosts = append(hosts, pod.Spec.NodeName)
		}
	}
	slices.Sort(hosts)
	return hosts
}

// awaitReplicasBeside waits for one ready replica on each of the other two hosts.
func (s site) awaitReplicasBeside(host string) {
	s.T.Helper()
	want := slices.DeleteFunc(slices.Clone(allHosts), func(name string) bool { return name == host })
	// A replica tolerates a dead node for a minute.
	s.Must(cluster.AwaitUpTo(3*time.Minute, func() error {
		if got := s.replicaHosts(); !slices.Equal(got, want) {
			return fmt.Errorf("the replicas are on %v, want %v", got, want)
		}
		return nil
	}))
}

// awaitStatus waits until status exits as wanted and says all of the texts.
func (s site) awaitStatus(code int, texts ...string) {
	s.T.Helper()
	s.Await(func() error {
		cmd := s.Command(s.Binary, "status")
		out, _ := cluster.Output(cmd) // The exit status is checked next.
		if cmd.ProcessState.ExitCode() != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(out, text) }) {
			return fmt.Errorf("want exit status %d and %q, got %d:\n%s", code, texts, cmd.ProcessState.ExitCode(), out)
		}
		return nil
	})
}

// runPod starts a pod in the namespace default, and returns once it runs. It is deleted when the test ends.
func (s site) runPod(name, host string, spec corev1.PodSpec, requests corev1.ResourceList) {
	s.T.Helper()
	spec.NodeName, spec.Containers = host, []corev1.Container{{Name: "c", Image: pauseImage, Resources: corev1.ResourceRequirements{Requests: requests}}}
	_, err := s.Client.CoreV1().Pods("default").Create(s.T.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	s.Must(err)
	s.T.Cleanup(func() { s.Kubectl("delete", "pod", name, "--namespace=default", "--ignore-not-found", "--force") })
	s.Kubectl("wait", "--for=condition=Ready", "pod", name, "--namespace=default", "--timeout=1m")
}

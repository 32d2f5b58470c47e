package offline

import (
	"errors"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

// savedWorkloads is [policy.Workloads] from the output of kubectl get.
type savedWorkloads struct {
	daemonSets map[string]*watches.DaemonSet
	// pods is keyed by a DaemonSet and a node.
	pods     map[[2]string][]watches.Pod
	csiNodes map[string]watches.CSINode
}

var errNotSaved = errors.New("the file does not have it")

// workloadsIn takes from a file what a policy needs.
func workloadsIn(dump *userfiles.Dump, needs policy.Needs) (policy.Workloads, error) {
	s := &savedWorkloads{daemonSets: map[string]*watches.DaemonSet{}, pods: map[[2]string][]watches.Pod{}, csiNodes: map[string]watches.CSINode{}}
	if len(needs.DaemonSets) == 0 && !needs.CSINodes {
		return s, nil
	}
	setErr := userfiles.Each(dump, "DaemonSet", func(set *appsv1.DaemonSet) error {
		s.daemonSets[set.Namespace+"/"+set.Name] = watches.TrimDaemonSet(set)
		return nil
	})
	podErr := userfiles.Each(dump, "Pod", func(pod *corev1.Pod) error {
		key := [2]string{pod.Namespace + "/" + strings.TrimPrefix(pods.Owner(pod), "DaemonSet/"), pod.Spec.NodeName}
		if s.daemonSets[key[0]] != nil {
			s.pods[key] = append(s.pods[key], watches.TrimPod(pod))
		}
		return nil
	})
	csiErr := userfiles.Each(dump, "CSINode", func(node *storagev1.CSINode) error {
		s.csiNodes[node.Name] = watches.TrimCSINode(node)
		return nil
	})
	return s, errors.Join(setErr, podErr, csiErr)
}

// DaemonSet implements [policy.Workloads].
func (s *savedWorkloads) DaemonSet(name string, node *corev1.Node) (policy.Daemon, error) {
	if set := s.daemonSets[name]; set != nil {
		return set.On(node, s.pods[[2]string{name, node.Name}]), nil
	}
	return policy.Daemon{}, errNotSaved
}

// CSIDrivers implements [policy.Workloads].
func (s *savedWorkloads) CSIDrivers(node *corev1.Node) ([]string, error) {
	if len(s.csiNodes) == 0 {
		return nil, errNotSaved
	}
	return s.csiNodes[node.Name].DriversOn(node), nil
}

// MayDrain implements [policy.Workloads].
func (*savedWorkloads) MayDrain() error { return nil }

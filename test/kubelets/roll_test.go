package kubelets

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func roll(s site) {
	s.Apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: till, namespace: default}, spec: {replicas: 3, ` + slowPod("till", 1, "") + `}}`)
	s.Apply(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: till, namespace: default}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: till}}}}`)
	s.awaitDeployment("till")
	fewest := 3
	stop := s.watchPods(func(all map[string]*corev1.Pod) { fewest = min(fewest, countReady(all, "till")) })
	firmware := protected + "- {name: firmware, nodeSelector: 'firmware!=new', nodeNames: [n1, n2, n3], taints: '" + evict + "', maxUnavailable: 1"
	s.Policy(firmware + "}\nevictionInterval: 1s")

	left := sets.New(allHosts...)
	for left.Len() > 0 {
		var node string
		s.Must(cluster.AwaitUpTo(2*time.Minute, func() error {
			closed := slices.DeleteFunc(s.Nodes(), func(n corev1.Node) bool { return len(harness.TaintsOf(&n)) == 0 })
			require.LessOrEqual(s.T, len(closed), 1)
			out, _ := s.Run(0, "nodes", "--state=drained", "-o=name")
			if node = strings.TrimPrefix(strings.TrimSpace(out), "node/"); !left.Has(node) {
				return fmt.Errorf("of %v, none is drained", sets.List(left))
			}
			return nil
		}))
		require.Empty(s.T, s.Kubectl("get", "pods", "--namespace=default", "-l", "app=till", "--field-selector=spec.nodeName="+node, "-oname"))
		s.awaitRollout() // A replica may have been on it.
		s.Kubectl("label", "node", node, "firmware=new")
		if left.Delete(node); left.Len() == len(allHosts)-1 {
			s.rollStopsAt(node)
			s.Policy(firmware + ", minReady: 1s}\nevictionInterval: 1s")
		}
	}
	s.awaitDeployment("till")
	stop()
	require.Equal(s.T, 2, fewest, "one pod at a time was to be unavailable")
	s.Kubectl("delete", "deployment/till", "pdb/till", "--namespace=default", "--cascade=foreground")
	s.Policy(protected)
	s.Kubectl("label", "nodes", "--all", "firmware-")
	for _, host := range allHosts {
		s.Gets(host)
	}
	s.Kubectl("rollout", "restart", "deployment", names.App) // Both replicas may be on one node.
	s.awaitRollout()
}

// rollStopsAt powers off a node that has just been labelled as done. No other node may be closed before it is back.
func (s site) rollStopsAt(node string) {
	versions := s.WatchNodes()
	s.powerOff(node)
	s.Must(cluster.AwaitUpTo(2*time.Minute, func() error {
		if out, _ := s.Run(0, "nodes", "--state=waiting"); !strings.Contains(out, "the node is not Ready, which holds up the roll") {
			return fmt.Errorf("the roll has not stopped: %s", out)
		}
		return nil
	}))
	s.powerOn(node, "")
	s.awaitReady(node)
	s.AwaitText("available for its minReady", func() string { out, _ := s.Run(0, "nodes", "--state=waiting", "-o=wide"); return out })
	for _, host := range slices.DeleteFunc(slices.Clone(allHosts), func(host string) bool { return host == node }) {
		for _, version := range versions.All(host) {
			s.Has(version)
		}
	}
}

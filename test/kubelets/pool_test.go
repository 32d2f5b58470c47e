//go:build linux

package kubelets

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func dedicatedPool(s site) {
	host := s.idleHost()
	s.Policy(protected + "- {name: pci, nodeNames: " + host + ", taints: 'pci:NoSchedule, pci:NoExecute', toleratedBy: {namespaces: payments}}")
	s.Gets(host, "pci:NoExecute", "pci:NoSchedule")
	s.awaitStatus(0, "enforced")
	s.Kubectl("create", "namespace", "payments")
	create := func(namespace, name, spec string) error {
		_, err := s.Cluster.Kubectl(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s}, spec: {%s, containers: [{name: c, image: %q}]}}`,
			name, namespace, spec, pauseImage), "apply", "-f-")
		return err
	}
	selects, pins, tolerates := "nodeSelector: {kubernetes.io/hostname: "+host+"}", "nodeName: "+host, ", tolerations: [{key: pci, operator: Exists}]"

	s.Await(func() error { return create("payments", "own", selects+tolerates) }) // Its ServiceAccount takes a moment.
	s.Kubectl("wait", "--for=condition=Ready", "pod", "own", "--namespace=payments", "--timeout=1m")
	require.ErrorContains(s.T, create("default", "sly", selects+tolerates), `rule "pci" allows only namespaces payments`)
	require.ErrorContains(s.T, create("default", "sly", pins+tolerates), `rule "pci" allows only namespaces payments`)
	s.Must(create("default", "plain", selects))
	s.AwaitText("untolerated taint", func() string {
		return s.Kubectl("get", "pod", "plain", "--namespace=default", "-ojsonpath={.status.conditions}")
	})
	s.Must(create("default", "pinned", pins))
	harness.Eventually(s.H, "pod/plain", func() string { return s.Kubectl("get", "pods", "--namespace=default", "-oname") })

	s.Kubectl("delete", "pod", "plain", "--namespace=default")
	s.Kubectl("delete", "pod", "own", "--namespace=payments")
	s.Policy(protected)
	s.Gets(host)
}

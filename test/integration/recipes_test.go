package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func defineKind(h harness.H, group, version, kind, scope string) {
	plural := strings.ToLower(kind) + "s"
	h.Apply(fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s.%s}
spec:
  group: %[2]s
  scope: %s
  names: {kind: %s, plural: %[1]s}
  versions: [{name: %[5]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`,
		plural, group, scope, kind, version))
	h.Await(func() error { _, err := h.Cluster.Kubectl("", "get", plural); return err })
}

func TestMachinesInAManagementCluster(t *testing.T) {
	h, management := own(t), harness.Own(t, binary)
	h.Must(h.Helm("rbac.kubeconfigSecrets={management-cluster}"))
	h.Serve()
	defineKind(management, "cluster.x-k8s.io", "v1beta2", "Machine", "Namespaced")
	machine := func(taints string) {
		management.Apply(`
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: m, namespace: default, labels: {cluster.x-k8s.io/cluster-name: prod}}
spec: {providerID: "metal://1", taints: [` + taints + `]}`)
	}
	machine(`{key: a, effect: NoSchedule, propagation: Always}, {key: once, effect: NoSchedule, propagation: OnInitialization}, {key: "not valid", effect: NoSchedule}`)
	secret := func(kubeconfig string) {
		h.Apply(h.Kubectl("create", "secret", "generic", "management-cluster", "--from-literal=value="+kubeconfig, "--dry-run=client", "-oyaml"))
	}
	secret("users: [{name: u, user: {exec: {command: /bin/true}}}]")
	h.Policy(example(h, "machines.yaml"))
	h.AwaitText("uses an exec or auth-provider plugin", h.Status)
	secret(management.Read(management.Kubeconfig))
	h.AwaitText("Machine default/m: spec.taints: invalid key", h.Status)

	node := harness.Node("n", "", hand)
	node.Spec.ProviderID = "metal://1"
	h.Has(h.RegisterNode(node), "a:NoSchedule", "once:NoSchedule", hand)
	machine(`{key: b, effect: NoSchedule, propagation: Always}`)
	h.Gets("n", "b:NoSchedule", "once:NoSchedule", hand)

	// While the source cannot be reached its rule is frozen, and afterwards it goes on.
	secret(strings.Replace(management.Read(management.Kubeconfig), management.Config.Host, "https://"+cluster.Address(cluster.FreePort()), 1))
	h.AwaitText("connection refused", h.Status)
	machine(`{key: c, effect: NoSchedule, propagation: Always}`)
	h.SettleWithFrozen(1)
	h.Must(h.Replica.Ready())
	h.Has(h.Get("n"), "b:NoSchedule", "once:NoSchedule", hand)
	secret(management.Read(management.Kubeconfig))
	h.Gets("n", "c:NoSchedule", "once:NoSchedule", hand)
}

func TestATopology(t *testing.T) {
	h := shared(t)
	imported, _ := h.Run(0, "import", "capi", filepath.Join(cluster.Root(), "examples", "topology", "cluster.yaml"))
	require.Equal(t, example(h, "topology.yaml"), imported)
	h.Policy(imported)
	for owner, want := range map[string][]string{
		"prod-gpu-x7k2p-9qz4m":       {gpu},
		"prod-gpu-large-x7k2p-9qz4m": {"example.com/training:NoSchedule", "example.com/driver-pending:NoSchedule"},
		"prod-web-x7k2p-9qz4m":       nil,
	} {
		// Cluster API says whose a node is only in the write that ends its initialization.
		h.Register(owner, "", "node.cluster.x-k8s.io/uninitialized:NoSchedule")
		h.Has(h.OK(h.As("capi").Patch(owner, `{"spec":{"taints":null},"metadata":{"annotations":{"cluster.x-k8s.io/cluster-name":"prod",
			"cluster.x-k8s.io/owner-kind":"MachineSet","cluster.x-k8s.io/owner-name":"`+owner+`"}}}`)), want...)
	}
}

func TestMaintenance(t *testing.T) {
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Register("n", "")
	h.Register("fenced", "", "example.com/fenced=before:NoSchedule")
	h.Policy(example(h, "maintenance.yaml"))
	h.AwaitText("does not serve this kind", h.Status)
	defineKind(h, "nodemaintenance.medik8s.io", "v1beta1", "NodeMaintenance", "Cluster")
	h.AwaitText("forbidden", h.Status)
	h.Must(h.Helm("rbac.sources[0].apiGroups={nodemaintenance.medik8s.io}", "rbac.sources[0].resources={nodemaintenances}"))

	for _, name := range []string{"n", "fenced"} {
		h.Apply(fmt.Sprintf("apiVersion: nodemaintenance.medik8s.io/v1beta1\nkind: NodeMaintenance\nmetadata: {name: %q}\nspec: {nodeName: %[1]q}", name))
		harness.Eventually(h, "true", func() string { return h.Get(name).Labels["example.com/maintenance"] })
	}
	h.Has(h.Get("n"), "example.com/fenced:NoSchedule")

	h.StopServing()
	h.Kubectl("delete", "nodemaintenances", "--all")
	h.Serve()
	harness.Eventually(h, 0, func() int { return len(h.Get("n").Labels) + len(h.Get("fenced").Labels) })
	h.Has(h.Get("n"))
	h.Has(h.Get("fenced"), "example.com/fenced=before:NoSchedule")

	watches := func() float64 {
		return harness.Sum(h.Kubectl("get", "--raw=/metrics"), `apiserver_longrunning_requests\{\S*resource="nodemaintenances"`)
	}
	harness.Eventually(h, 1, watches)
	h.Policy("rules: []")
	harness.Eventually(h, 0, watches)
}

func TestAnAuthoritativeInventory(t *testing.T) {
	h := shared(t)
	controlPlane := "node-role.kubernetes.io/control-plane:NoSchedule"
	h.Register("cp1", "", controlPlane, hand)
	h.Register("gpu03", "", gpu)
	h.Register("gpu01", "")
	h.Register("elsewhere", "", hand)
	imported, _ := h.Run(0, "import", "kubespray", filepath.Join(cluster.Root(), "examples", "inventory"), "--authoritative")
	require.Equal(t, example(h, "inventory.yaml"), imported)
	h.Policy(imported)
	h.Settle()
	h.Has(h.Get("cp1"), controlPlane)
	h.Has(h.Get("gpu01"), gpu)
	h.Has(h.Get("gpu03"), "example.com/training:NoSchedule")
	h.Has(h.Get("elsewhere"), hand)
}

func TestImportingNodesChangesNoTaint(t *testing.T) {
	h := shared(t)
	h.Register("a", "pool=gpu", gpu, hand)
	h.Register("b", "pool=gpu", gpu)
	h.Register("c", "pool=web", "node.cilium.io/agent-not-ready:NoSchedule")
	imported, _ := h.Run(0, "import", "nodes")
	require.Contains(t, imported, "nodeSelector: pool=gpu")
	h.Run(0, "plan", "--exit-code", "-f", h.Write("imported.yaml", imported))
	h.Policy(imported)
	h.Settle()
	h.Run(2, "plan", "--exit-code", "-f", h.Write("empty.yaml", harness.Header+"rules: []"))
	h.Policy("rules: []")
	h.Gets("a")
	h.Has(h.Get("c"), "node.cilium.io/agent-not-ready:NoSchedule")
}

func TestANodePoolWithNoNodesIsCompared(t *testing.T) {
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Policy("rules: [{name: gpu, nodeSelector: pool=gpu, taints: '" + gpu + "'}]")
	require.NotContains(t, h.Status(), "Karpenter")

	defineKind(h, "karpenter.sh", "v1", "NodePool", "Cluster")
	pool := func(taints string) {
		h.Apply("apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata: {name: big}\nspec:\n template:\n  metadata: {labels: {pool: gpu}}\n  spec:\n   taints:\n   " + taints)
	}
	pool("- {key: other, effect: NoSchedule}")
	var line string
	for _, command := range []string{"plan", "status"} {
		out, _ := h.Run(0, command)
		_, line, _ = strings.Cut(out, `NodePool "big" does not expect `+gpu+` from rule "gpu"; add to spec.template.spec.taints: `)
		require.NotEmpty(t, line, out)
	}
	line, _, _ = strings.Cut(line, "\n")
	pool(line)
	require.NotContains(t, h.Status(), "Karpenter")
}

func TestANodePoolIsAClaim(t *testing.T) {
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Policy(plain)
	h.Register("n", "pool=gpu,karpenter.sh/nodepool=big", starting, hand)

	// Karpenter is installed after taintkeeper.
	defineKind(h, "karpenter.sh", "v1", "NodePool", "Cluster")
	h.Apply(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: big}, spec: {template: {metadata: {labels: {pool: gpu}},
  spec: {taints: ` + harness.TaintsJSON(gpu) + `, startupTaints: ` + harness.TaintsJSON(starting) + `}}}}`)
	h.AwaitText(`NodePool "big"`, func() string {
		return fmt.Sprint(h.WriteUnconfirmed(harness.Header + plain + "- {name: w, nodeSelector: pool=gpu, when: 'true', taints: 'surprise:NoSchedule'}"))
	})

	h.Policy("authoritative: {nodeSelector: pool=gpu}")
	h.Gets("n", gpu, starting)
	h.Settle()
	h.Has(h.Get("n"), gpu, starting)
}

package importers

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeadm "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	core "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func taints(key string) []core.MachineTaint {
	return []core.MachineTaint{{Key: key, Effect: corev1.TaintEffectNoSchedule, Propagation: core.MachineTaintPropagationAlways}}
}

func kind(name string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: core.GroupVersion.String(), Kind: name}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func files(t *testing.T, objects ...any) []userfiles.File {
	text, err := json.MarshalIndent(map[string]any{"kind": "List", "items": objects}, "", " ")
	require.NoError(t, err)
	return []userfiles.File{{Name: "in.json", Data: text}}
}

// check takes "CLUSTER KIND OWNER" for a node, and the keys of the taints that it must get.
func check(t *testing.T, in []userfiles.File, want map[string]string) *policy.Policy {
	document, err := ClusterAPI(in, "")
	require.NoError(t, err)
	text, err := document.YAML()
	require.NoError(t, err)
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": text})
	require.NoError(t, err)
	for node, keys := range want {
		parts := strings.Fields(node)
		m := planner.Mutate(p, planner.World{}, planner.Write{New: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: parts[2], Annotations: map[string]string{
				core.ClusterNameAnnotation: parts[0], core.OwnerKindAnnotation: parts[1], core.OwnerNameAnnotation: parts[2], core.MachineAnnotation: parts[2],
			}},
			Spec: corev1.NodeSpec{ProviderID: `metal://"` + parts[2]},
		}})
		var got []string
		for _, taint := range m.Node.Spec.Taints {
			got = append(got, taint.Key)
		}
		assert.Equal(t, keys, strings.Join(got, " "), "%s\n%s", node, text)
	}
	require.Empty(t, planner.Mutate(p, planner.World{}, planner.Write{New: &corev1.Node{}}).Problems, "a node without annotations freezes nothing")
	return p
}

func topology() (*core.ClusterClass, *core.Cluster) {
	class := &core.ClusterClass{TypeMeta: kind("ClusterClass"), ObjectMeta: named("std")}
	class.Spec.ControlPlane.Taints = taints("cp")
	class.Spec.Workers.MachineDeployments = []core.MachineDeploymentClass{
		{Class: "gpu", Taints: taints("class")},
		{Class: "renamed", Taints: taints("renamed"), Naming: core.MachineDeploymentClassNamingSpec{Template: "w.{{ .machineDeployment.topologyName }}"}},
	}
	class.Spec.Workers.MachinePools = []core.MachinePoolClass{{Class: "gpu", Taints: taints("pool")}}
	cluster := &core.Cluster{TypeMeta: kind("Cluster"), ObjectMeta: named("c")}
	cluster.Spec.Topology.ClassRef.Name = "std"
	cluster.Spec.Topology.Workers.MachineDeployments = []core.MachineDeploymentTopology{
		{Name: "gpu", Class: "gpu"}, {Name: "gpu-large", Class: "gpu", Taints: taints("own")}, {Name: "x", Class: "renamed"},
		{Name: strings.Repeat("l", 60), Class: "gpu", Taints: taints("long")},
	}
	cluster.Spec.Topology.Workers.MachinePools = []core.MachinePoolTopology{{Name: "gpu", Class: "gpu"}}
	return class, cluster
}

func TestATopology(t *testing.T) {
	class, cluster := topology()
	check(t, files(t, cluster, class), map[string]string{
		"c MachineSet c-gpu-b2c4d-x7z9q": "class", "c MachineSet c-gpu-large-b2c4d-x7z9q": "own", "other MachineSet c-gpu-b2c4d-x7z9q": "",
		"c MachineSet w.x-b2c4d": "renamed", "c MachineSet wax-b2c4d": "", "c MachineSet c-" + strings.Repeat("l", 56) + "x7z9q": "long",
		"c MachinePool c-gpu-b2c4d": "pool", "c KubeadmControlPlane c-b2c4d": "cp",
	})
}

func TestObjectsWithoutATopology(t *testing.T) {
	template := func(key string) core.MachineTemplateSpec {
		return core.MachineTemplateSpec{Spec: core.MachineSpec{ClusterName: "c", Taints: taints(key)}}
	}
	machine := func(name string, spec core.MachineSpec, node string) core.Machine {
		spec.ClusterName, spec.Taints = "c", taints(name)
		return core.Machine{TypeMeta: kind("Machine"), ObjectMeta: named(name), Spec: spec, Status: core.MachineStatus{NodeRef: core.MachineNodeReference{Name: node}}}
	}
	controlPlane := kubeadm.KubeadmControlPlane{TypeMeta: metav1.TypeMeta{APIVersion: kubeadm.GroupVersion.String(), Kind: "KubeadmControlPlane"}, ObjectMeta: named("cp")}
	controlPlane.Spec.MachineTemplate.Spec.Taints = taints("cp")
	owned := core.MachineSet{TypeMeta: kind("MachineSet"), ObjectMeta: named("gpu-b2c4d"), Spec: core.MachineSetSpec{ClusterName: "c", Template: template("deployment")}}
	owned.OwnerReferences = []metav1.OwnerReference{{Kind: "MachineDeployment", Name: "gpu"}}
	p := check(t, files(t, controlPlane, owned,
		core.MachineDeployment{TypeMeta: kind("MachineDeployment"), ObjectMeta: named("gpu"), Spec: core.MachineDeploymentSpec{ClusterName: "c", Template: template("deployment")}},
		core.MachineDeployment{TypeMeta: kind("MachineDeployment"), ObjectMeta: named("gpu-h100x8"), Spec: core.MachineDeploymentSpec{ClusterName: "c", Template: template("h100")}},
		core.MachineSet{TypeMeta: kind("MachineSet"), ObjectMeta: named("gpu-large"), Spec: core.MachineSetSpec{ClusterName: "c", Template: template("set")}},
		core.MachinePool{TypeMeta: kind("MachinePool"), ObjectMeta: named("gpu"), Spec: core.MachinePoolSpec{ClusterName: "c", Template: template("pool")}},
		machine("by-node", core.MachineSpec{}, "n1"), machine("by-id", core.MachineSpec{ProviderID: `metal://"n2`}, ""), machine("by-name", core.MachineSpec{}, ""),
	), map[string]string{
		"c MachineSet gpu-b2c4d": "deployment", "c MachineSet gpu-large": "set", "c MachineSet gpu-large-b2c4d": "", "c MachinePool gpu": "pool",
		"c MachineSet gpu-6c47d8f5b9": "deployment", "c MachineSet gpu-6c47d8f5b9xb2c4d": "deployment", "c MachineSet gpu-6c47d8f5b-b2c4d": "deployment",
		"c MachineSet gpu-large-6c47d8f5b9": "", "c MachineSet gpu-medium": "", "c MachineSet gpu-h100x8-b2c4d": "h100",
		"c KubeadmControlPlane cp": "cp", "c none n1": "by-node", "c none n2": "by-id", "c none by-name": "by-name",
	})
	require.NotContains(t, p.Names(), owned.Name, "what only repeats its owner gets no rule")
}

func TestTaintsThatAreNotImportedAreNamed(t *testing.T) {
	in := func(spec string) []userfiles.File {
		return []userfiles.File{{Name: "in.yaml", Data: []byte("apiVersion: controlplane.cluster.x-k8s.io/v1beta2\nkind: KubeadmControlPlane\nmetadata: {name: cp}\nspec: " + spec)}}
	}
	_, err := ClusterAPI(in("{taints: [a:NoSchedule]}"), "")
	require.ErrorContains(t, err, "in.yaml:4:8: a KubeadmControlPlane has no spec.taints")
	for spec, want := range map[string]string{
		"{kubeadmConfigSpec: {joinConfiguration: {nodeRegistration: {taints: [a:NoSchedule]}}}}":             "nodeRegistration.taints of this KubeadmControlPlane is not imported",
		"{nodeRegistration: {kubeletExtraArgs: {register-with-taints: a:NoSchedule}}}":                       "register-with-taints .*is not imported",
		"{nodeRegistration: {kubeletExtraArgs: [{name: register-with-taints, value: a:NoSchedule}]}}":        "register-with-taints .*is not imported",
		"{machineTemplate: {spec: {taints: [{key: a, effect: NoSchedule, propagation: OnInitialization}]}}}": "never gives its OnInitialization taints",
	} {
		document, err := ClusterAPI(in(spec), "")
		require.NoError(t, err)
		assert.Regexp(t, "^in.yaml:[14]: .*"+want, strings.Join(document.Warnings, ""))
	}
}

func TestNoObjectsTaintsArePassedOverInSilence(t *testing.T) {
	const imported = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {name: p}, spec: {template: {spec: {taints: ['p:NoSchedule']}}}}
--- {apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: p}, spec: {template: {spec: {taints: ['p:NoSchedule']}}}}
--- `
	for object, want := range map[string]string{
		"{apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: RKE2ConfigTemplate, spec: {agentConfig: {nodeTaints: ['a:NoSchedule']}}}":                                         "spec.agentConfig.nodeTaints of this RKE2ConfigTemplate",
		"{apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: RKE2ControlPlane, metadata: {name: c}, spec: {kubelet: {extraArgs: ['register-with-taints=a:NoSchedule']}}}":   "register-with-taints in spec.kubelet.extraArgs of",
		"{apiVersion: machine.openshift.io/v1beta1, kind: MachineSet, spec: {template: {spec: {taints: [{key: a, effect: NoSchedule}]}}}}":                                        "spec.template.spec.taints of this MachineSet",
		"{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, metadata: {name: c}, spec: {template: {spec: {machineTemplate: {taints: [a]}}}}}": "machineTemplate.taints of",
		"{kind: ClusterConfig, managedNodeGroups: [{taints: {a: NoSchedule}}]}":                                                                                                   "managedNodeGroups.taints of",
		"{kind: TalosConfig, spec: {configPatches: [{path: /machine/nodeTaints}]}}":                                                                                               "nodeTaints in spec.configPatches.path",
		"{kind: K0sWorkerConfig, spec: {args: ['--taints=a:NoSchedule']}}":                                                                                                        "--taints in spec.args",
		"{kind: EC2NodeClass, spec: {userData: '[settings.kubernetes.node-taints]'}}":                                                                                             "node-taints in spec.userData",
		"{node-taint: 'a:NoSchedule'}": "node-taint is not",
		"{kind: Other, metadata: {annotations: {taints: a}}, spec: {ignoreTaints: true, nodeTaintsPolicy: Honor, taints: []}, status: {taints: [a]}}": "",
	} {
		in := []userfiles.File{{Name: "in.yaml", Data: []byte(imported + object)}}
		capi, err := ClusterAPI(in, "")
		require.NoError(t, err)
		karpenter, err := Karpenter(in)
		require.NoError(t, err)
		for other, d := range map[string]*Document{"in.yaml:2: .*NodePool": capi, "in.yaml:1: .*MachinePool": karpenter} {
			assert.Regexp(t, other, d.Warnings[0]+d.Warnings[len(d.Warnings)-1])
			if want == "" {
				assert.Len(t, d.Warnings, 1)
			} else {
				assert.Regexp(t, "in.yaml:3: .*"+want, strings.Join(d.Warnings, "\n"))
				assert.Len(t, d.Warnings, 2)
			}
		}
	}
}

func TestWhatCannotBeTranslatedIsReported(t *testing.T) {
	class, cluster := topology()
	_, err := ClusterAPI(files(t, cluster), "")
	require.Regexp(t, `^in.json:\d+:\d+: ClusterClass "std" of namespace "default" is not among the files$`, err)

	cluster.Spec.Topology.Workers.MachineDeployments[0].Class, cluster.Spec.Topology.Workers.MachinePools[0].Name = "gpus", "${POOL}"
	_, err = ClusterAPI(files(t, cluster, class), "")
	require.ErrorContains(t, err, `has no class "gpus" in machineDeployments; did you mean "gpu"?`)
	require.ErrorContains(t, err, `"${POOL}", which is not a name`)
}

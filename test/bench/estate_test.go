package bench

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// The other benchmarks have uniform nodes and rules. This file makes a cluster like a cloud's: pools
// of very different sizes, nodes as a kubelet and a provider fill them in, and a policy with many kinds of rule.

const estatePools = 40

// estatePolicy is the main policy of such a cluster.
func estatePolicy() string {
	text := harness.Header + `allow: {groups: [break-glass]}
classes:
  dedicated: {protected: true, allow: {groups: [platform]}}
guards:
- {name: quarantine, taints: ["security.example.com/*"], allow: {groups: [security]}}
rules:
- {name: arm, nodeSelector: kubernetes.io/arch=arm64, taints: ["example.com/arch=arm64:NoSchedule"]}
- name: spot
  nodeSelector: {matchExpressions: [{key: example.com/capacity, operator: In, values: [spot]}]}
  taints: ["example.com/spot=true:PreferNoSchedule"]
  labels: {example.com/interruptible: "true"}
- {name: canary, nodeNames: ["ip-10-0-0-1*"], taints: ["example.com/canary:PreferNoSchedule"]}
- name: deadlocked
  allNodes: true
  when: node.status.conditions.exists(c, c.type == 'KernelDeadlock' && c.status == 'True')
  for: 5m
  taints: ["example.com/deadlock:NoSchedule"]
`
	for pool := 1; pool < estatePools; pool += 2 {
		text += fmt.Sprintf("- {name: pool-%d, nodeSelector: example.com/pool=pool-%[1]d, class: dedicated, "+
			"taints: ['example.com/dedicated=pool-%[1]d:NoSchedule']}\n", pool)
	}
	return text
}

func cloudName(i int) string {
	return fmt.Sprintf("ip-10-%d-%d-%d.region-1.compute.internal", i>>16, i>>8&255, i&255)
}

// cloudNode is the same for the same number. It has 10 to 50 images.
func cloudNode(i int) *corev1.Node {
	random, name := rand.New(rand.NewPCG(uint64(i), 34)), cloudName(i)
	pool := int(float64(estatePools) * random.Float64() * random.Float64())
	arch, zone, size := []string{"amd64", "amd64", "arm64"}[pool%3], fmt.Sprint("region-1", string(rune('a'+i%3))), fmt.Sprintf("m%d.4xlarge", pool%7)
	now := metav1.Now()
	node := &corev1.Node{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			"beta.kubernetes.io/arch": arch, "beta.kubernetes.io/os": "linux", "beta.kubernetes.io/instance-type": size,
			corev1.LabelArchStable: arch, corev1.LabelOSStable: "linux", corev1.LabelInstanceTypeStable: size,
			corev1.LabelHostname: name, corev1.LabelTopologyRegion: "region-1", corev1.LabelTopologyZone: zone,
			corev1.LabelFailureDomainBetaRegion: "region-1", corev1.LabelFailureDomainBetaZone: zone, "topology.disk.example.com/zone": zone,
			"example.com/pool": fmt.Sprint("pool-", pool), "example.com/capacity": []string{"spot", "on-demand", "on-demand"}[random.IntN(3)],
			"example.com/image": fmt.Sprintf("image-%017x", pool), "example.com/team": fmt.Sprint("t", i/50),
		}, Annotations: map[string]string{
			"node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true",
			"csi.volume.kubernetes.io/nodeid": fmt.Sprintf(`{"disk.example.com":"i-%017x"}`, random.Uint64()),
		}},
		Spec: corev1.NodeSpec{ProviderID: fmt.Sprintf("cloud:///%s/i-%017x", zone, random.Uint64())},
		Status: corev1.NodeStatus{
			Capacity: corev1.ResourceList{
				"cpu": resource.MustParse("16"), "memory": resource.MustParse("64785724Ki"), "pods": resource.MustParse("234"),
				"ephemeral-storage": resource.MustParse("104845292Ki"), "hugepages-1Gi": {}, "hugepages-2Mi": {},
			},
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)},
				{Type: corev1.NodeHostName, Address: name}, {Type: corev1.NodeInternalDNS, Address: name},
			},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: fmt.Sprintf("%032x", random.Uint64()), SystemUUID: fmt.Sprintf("%036x", random.Uint64()), BootID: fmt.Sprintf("%036x", random.Uint64()),
				KernelVersion: "6.12.40-64.114.x86_64", OSImage: "Example Linux 2026", ContainerRuntimeVersion: "containerd://2.1.4",
				KubeletVersion: "v1.37.2", OperatingSystem: "linux", Architecture: arch,
			},
		},
	}
	node.Status.Allocatable = node.Status.Capacity
	for _, kind := range []corev1.NodeConditionType{"KernelDeadlock", corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: kind, Status: corev1.ConditionFalse, Reason: "KubeletHasNo" + string(kind), Message: "kubelet has no " + string(kind),
			LastHeartbeatTime: now, LastTransitionTime: metav1.NewTime(now.Add(-time.Hour)),
		})
	}
	node.Status.Conditions[4].Status = corev1.ConditionTrue
	for range 10 + random.IntN(41) {
		image := fmt.Sprint("registry.example.com/team/app-", random.IntN(500))
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{SizeBytes: random.Int64N(1 << 30), Names: []string{
			image + "@sha256:" + strings.Repeat(fmt.Sprintf("%016x", random.Uint64()), 4), image + ":v1.2.3",
		}})
	}
	return node
}

// appPod is a pod of a Deployment, with what a chart usually gives one.
func appPod(name string) *corev1.Pod {
	spec := harness.PodSpec("", corev1.Toleration{Key: "example.com/dedicated", Operator: corev1.TolerationOpExists})
	spec.TerminationGracePeriodSeconds = new(int64(0)) // No kubelet would end it.
	for i := range 8 {
		spec.Containers[0].Env = append(spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: strings.Repeat("v", 24)})
	}
	spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("128Mi")}
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name + "-5d8f", UID: "1", Controller: new(true)}
	return &corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{"app": name, "pod-template-hash": "5d8f"}, OwnerReferences: []metav1.OwnerReference{owner},
	}}
}

// settleEstate makes such a cluster, and returns once backfill has given its nodes their taints.
func (f *fleet) settleEstate(size int) {
	f.name = cloudName
	f.grow(size, cloudNode)
	f.Must(f.Install())
	f.serveAll()
	// No controller runs here to say so, and status would go on looking for more replicas.
	f.Kubectl("patch", "deployment", "taintkeeper", "--subresource=status", "-p", `{"status": {"replicas": 1, "readyReplicas": 1}}`)
	f.use(estatePolicy())
	f.awaitBackfill()
}

// awaitBackfill asks the leader, since Settle's lists of all nodes would hold it up.
func (f *fleet) awaitBackfill() {
	f.Must(cluster.AwaitUpTo(5*time.Minute, func() error {
		time.Sleep(time.Second)
		if status := f.Status(); !strings.Contains(status, `"policy": "`+f.PolicyHash()) || f.Metric(`taintkeeper_nodes\{state="due`) > 0 {
			return fmt.Errorf("backfill is not done: %s", status)
		}
		return nil
	}))
}

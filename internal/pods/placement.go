package pods

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// OwnDefault returns how the chart places taintkeeper's own pods unless its values say otherwise.
func OwnDefault() *corev1.PodSpec {
	pod := &corev1.PodSpec{
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
	}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Tolerations = append(pod.Tolerations,
			corev1.Toleration{
				Key: key, Operator: corev1.TolerationOpExists,
				Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(60)),
			})
	}
	keys := []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "CriticalAddonsOnly"}
	for _, key := range append(keys, taint.StartupKeys...) {
		pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return pod
}

// OwnIn returns how a Deployment places its pods, or the default if it is nil.
func OwnIn(deployment *appsv1.Deployment) *corev1.PodSpec {
	if deployment == nil {
		return OwnDefault()
	}
	return &deployment.Spec.Template.Spec
}

// MissingTolerations returns the line of chart values that lets the pod onto some
// node, or "" if it needs none or no toleration would help.
func MissingTolerations(pod *corev1.PodSpec, nodes iter.Seq[*corev1.Node]) string {
	// These count, for each kind of node, the nodes that each list of tolerations would open.
	opens := [...]map[string]int{ordinary: {}, othersOwn: {}, unhealthy: {}}
	for node := range nodes {
		if !Selects(pod, node) {
			continue
		}
		needed, kind := obstacles(pod, node)
		if kind == ordinary && needed == "" {
			return ""
		}
		opens[kind][needed]++
	}
	i := slices.IndexFunc(opens[:], func(byList map[string]int) bool { return len(byList) > 0 })
	if i < 0 || opens[i][""] > 0 {
		return ""
	}
	best := slices.MaxFunc(slices.Sorted(maps.Keys(opens[i])), func(a, b string) int {
		return opens[i][a] - opens[i][b]
	})
	return "extraTolerations: [" + best + "]"
}

// The kinds of node, the best for a pod first. One of a later kind counts only if there is none of an earlier.
const (
	ordinary = iota
	// othersOwn has another system's taint, which may say that it is no ordinary machine, as on Fargate.
	othersOwn
	// unhealthy is dead, cordoned or going. Those taints pass, so they are never the ones to tolerate.
	unhealthy
)

// obstacles returns, as YAML, the tolerations that the pod lacks for a node's lasting taints, and the kind of node.
func obstacles(pod *corev1.PodSpec, node *corev1.Node) (needed string, kind int) {
	var tolerations []string
	for _, t := range Untolerated(pod.Tolerations, node.Spec.Taints) {
		if taint.Reserved(t.Key) {
			kind = unhealthy
			continue
		}
		if taint.Owner(t.Key) != "" && !taint.IsOwnRole(t.Key) {
			kind = max(kind, othersOwn)
		}
		tolerations = append(tolerations, fmt.Sprintf("{key: %q, operator: Exists}", t.Key))
	}
	slices.Sort(tolerations)
	return strings.Join(slices.Compact(tolerations), ", "), kind
}

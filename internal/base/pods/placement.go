package pods

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
)

// OwnDefault returns how the chart places taintkeeper's own pods unless its values say otherwise.
func OwnDefault() *corev1.PodSpec {
	pod := &corev1.PodSpec{
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
	}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Tolerations = append(pod.Tolerations,
			corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(60))})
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
//
// Nodes that are dead, cordoned or going count only if there are no others. Their
// taints pass, so those are never the ones to tolerate.
func MissingTolerations(pod *corev1.PodSpec, nodes iter.Seq[*corev1.Node]) string {
	affinity := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *pod})
	// These count the nodes that each list of tolerations would open.
	healthy, unhealthy := map[string]int{}, map[string]int{}
	for node := range nodes {
		if selected, _ := affinity.Match(node); !selected { // An invalid term matches nothing.
			continue
		}
		needed, usable := obstacles(pod, node)
		switch {
		case usable && needed == "":
			return ""
		case usable:
			healthy[needed]++
		default:
			unhealthy[needed]++
		}
	}
	opens := healthy
	if len(healthy) == 0 {
		opens = unhealthy
	}
	if len(opens) == 0 || opens[""] > 0 {
		return ""
	}
	best := slices.MaxFunc(slices.Sorted(maps.Keys(opens)), func(a, b string) int { return opens[a] - opens[b] })
	return "extraTolerations: [" + best + "]"
}

// obstacles returns, as YAML, the tolerations that the pod lacks for a node's
// lasting taints, and whether those are all that keep it off.
func obstacles(pod *corev1.PodSpec, node *corev1.Node) (needed string, usable bool) {
	var tolerations []string
	usable = true
	for _, t := range node.Spec.Taints {
		switch {
		case t.Effect == corev1.TaintEffectPreferNoSchedule, schedulinghelpers.TolerationsTolerateTaint(logr.Discard(), pod.Tolerations, &t, true):
		case taint.Reserved(t.Key):
			usable = false
		default:
			tolerations = append(tolerations, fmt.Sprintf("{key: %q, operator: Exists}", t.Key))
		}
	}
	slices.Sort(tolerations)
	return strings.Join(slices.Compact(tolerations), ", "), usable
}

package tolerations

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// The API server adds tolerations to a pod that its template does not show: those of its RuntimeClass and,
// with the ExtendedResourceToleration plugin on, one for each extended resource that it asks for.

// Classes holds what each RuntimeClass adds, by its name.
type Classes map[string]nodev1.Scheduling

// ReadClasses may be answered from the API server's cache.
func ReadClasses(ctx context.Context, cluster kube.Cluster) (Classes, error) {
	classes := Classes{}
	return classes, kube.Each(ctx, cluster.NodeV1().RuntimeClasses(),
		metav1.ListOptions{ResourceVersion: "0"}, classes.add)
}

func (c Classes) add(class *nodev1.RuntimeClass) error {
	if class.Scheduling != nil {
		c[class.Name] = *class.Scheduling
	}
	return nil
}

func isExtendedResource(name string) bool {
	return strings.Contains(name, "/") && !strings.Contains(name, corev1.ResourceDefaultNamespacePrefix)
}

// forExtendedResources reads only limits, which a container must have for such a resource.
func forExtendedResources(spec *corev1.PodSpec) (all []corev1.Toleration) {
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
			if isExtendedResource(string(name)) {
				all = append(all, corev1.Toleration{
					Key: string(name), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule,
				})
			}
		}
	}
	return all
}

// addedText bounds each of the two lists in addedCEL, so that the expression stays within CEL's limit.
const addedText = 15_000

// addedCEL returns CEL for the restricted tolerations that admission adds
// to the pods of a template, which it calls spec.
func addedCEL(all []policy.Restriction, classes Classes) string {
	resources, byClass := sets.New[string](), []string{}
	for _, r := range all {
		if isExtendedResource(r.Taint.Key) && r.Taint.Effect == corev1.TaintEffectNoSchedule {
			resources.Insert(strconv.Quote(r.Taint.Key))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(classes)) {
		var items []string
		for _, t := range classes[name].Tolerations {
			if slices.ContainsFunc(all, func(r policy.Restriction) bool { return r.ToleratedBy(t) }) {
				items = append(items, fmt.Sprintf(`{"key": %+q, "operator": %+q, "value": %+q, "effect": %+q}`,
					t.Key, t.Operator, t.Value, t.Effect))
			}
		}
		if items != nil {
			byClass = append(byClass, fmt.Sprintf("%q: [%s]", name, strings.Join(items, ", ")))
		}
	}
	return fmt.Sprintf(`dyn(dyn({%s})[?spec.?runtimeClassName.orValue('')].orValue([])) + dyn([%s].filter(k,
 (spec.?initContainers.orValue([]) + spec.containers).exists(c, k in c.?resources.?limits.orValue({}))
).map(k, {"key": string(k), "operator": "Exists", "effect": "NoSchedule"}))`,
		joinWithin(byClass), joinWithin(sets.List(resources)))
}

// joinWithin leaves out what does not fit. That costs a template its warning, and the pod is still refused.
func joinWithin(items []string) string {
	size := 0
	return strings.Join(
		slices.DeleteFunc(items, func(item string) bool { size += len(item) + 2; return size > addedText }), ", ")
}

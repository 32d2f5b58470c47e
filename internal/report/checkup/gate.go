package checkup

import (
	"context"
	"maps"
	"slices"

	admissionv1beta1 "k8s.io/api/admissionregistration/v1beta1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/report/replicas"
)

// checkGate registers a node that the gate selects. An API server can store the
// gate and yet not run it.
func (c *checker) checkGate(ctx context.Context) {
	gate, err := c.readGate(ctx)
	if gate == nil && err == nil {
		return
	}
	var node *corev1.Node
	if err == nil {
		node, err = c.registerProbe(ctx, labelsFor(gate.Spec.MatchConstraints.ObjectSelector))
	}
	switch {
	case err != nil:
		c.warnf("the gate, if there is one, was not checked: %v", err)
	case node.Annotations[names.Probe] == replicas.Gated,
		slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == names.PendingTaint }):
		c.Gate = "working"
	case node.Annotations[names.Probe] != replicas.Ungated && node.Annotations[names.Touch] == "":
		c.Gate = "not checked: a replica of an earlier release answered"
	default:
		c.Gate = "does nothing"
		c.problem("the gate is installed, but a new node does not get its taint, so nodes that register during an outage get pods",
			"start the API servers with --feature-gates=MutatingAdmissionPolicy=true, and check that the binding "+names.Gate+" exists; "+
				"or turn gate.enabled off, and start kubelets with --register-with-taints="+names.PendingTaint+":NoSchedule")
	}
}

// readGate returns nil and no error if there is none. The fields that it needs are the same in every version.
func (c *checker) readGate(ctx context.Context) (*admissionv1beta1.MutatingAdmissionPolicy, error) {
	client, err := dynamic.NewForConfig(c.cluster.Config)
	if err != nil {
		return nil, err
	}
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		resource := schema.GroupVersionResource{Group: admissionv1beta1.GroupName, Version: version, Resource: "mutatingadmissionpolicies"}
		object, err := client.Resource(resource).Get(ctx, names.Gate, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		var gate admissionv1beta1.MutatingAdmissionPolicy
		return &gate, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &gate)
	}
	return nil, nil
}

// labelsFor returns labels that the selector matches, if any do.
func labelsFor(selector *metav1.LabelSelector) map[string]string {
	set, allowed := map[string]string{}, map[string][]string{}
	if selector == nil {
		return set
	}
	for _, e := range selector.MatchExpressions {
		if e.Operator == metav1.LabelSelectorOpIn || e.Operator == metav1.LabelSelectorOpExists {
			allowed[e.Key] = slices.Concat(allowed[e.Key], e.Values, []string{"probe"})
		}
	}
	for key, values := range allowed {
		for _, value := range values {
			if !slices.ContainsFunc(selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == key && excludes(e, value) }) {
				set[key] = value
			}
		}
	}
	maps.Copy(set, selector.MatchLabels)
	return set
}

func excludes(e metav1.LabelSelectorRequirement, value string) bool {
	if slices.Contains(e.Values, value) {
		return e.Operator == metav1.LabelSelectorOpNotIn
	}
	return e.Operator == metav1.LabelSelectorOpIn
}

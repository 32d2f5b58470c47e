// Package admissionpolicy generates the admission policies that the API server runs by itself, and keeps them stored.
// They are what holds during an outage: the birth policy, the gate, and the two of toleratedBy.
//
// The replicas own these objects whole.
// Their bindings belong to the chart, and keep each to the requests that it is for.
package admissionpolicy

import (
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// inputs is all that the admission policies are generated from.
type inputs struct {
	Policy   *policy.Policy
	Settings *Settings
	// Own is how taintkeeper's pods are placed.
	Own *corev1.PodSpec
}

// generate returns each admission policy by its name. One that is turned off, or has nothing to say, is left out.
func generate(in inputs, classes tolerations.Classes) map[string]metav1.Object {
	all, table := map[string]metav1.Object{}, NewTable(in.Policy, in.Own)
	// The annotation lets status tell whether these two have followed the last edit.
	from := metav1.ObjectMeta{Annotations: map[string]string{names.GeneratedFrom: in.Policy.ID}}
	if in.Settings.Gate && table.Closes() {
		all[names.Gate] = &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: from, Spec: gate(table, in.Settings)}
	}
	if in.Settings.Birth && table.Serves() {
		all[names.Birth] = &admissionv1.MutatingAdmissionPolicy{ObjectMeta: from, Spec: birth(table)}
	}
	if in.Settings.Tolerations {
		for name, spec := range tolerations.Generate(in.Policy.Restrictions(), classes) {
			all[name] = &admissionv1.ValidatingAdmissionPolicy{Spec: spec}
		}
	}
	return all
}

// onNodes matches one operation on Nodes. Defaults are written out, so that what is stored equals what is generated.
func onNodes(operation admissionv1.OperationType) *admissionv1.MatchResources {
	rule := admissionv1.Rule{
		APIGroups: []string{""}, APIVersions: []string{"v1"},
		Resources: []string{"nodes"}, Scope: new(admissionv1.ClusterScope),
	}
	return &admissionv1.MatchResources{
		MatchPolicy: new(admissionv1.Equivalent), NamespaceSelector: &metav1.LabelSelector{},
		ObjectSelector: &metav1.LabelSelector{},
		ResourceRules: []admissionv1.NamedRuleWithOperations{{
			RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{operation}, Rule: rule,
			},
		}},
	}
}

func variable(name, expression string) admissionv1.Variable {
	return admissionv1.Variable{Name: name, Expression: expression}
}

// quoted writes a list of texts as a literal. Go's ASCII escapes are CEL's too.
func quoted(texts ...string) string {
	literals := make([]string, len(texts))
	for i, text := range texts {
		literals[i] = strconv.QuoteToASCII(text)
	}
	return "[" + strings.Join(literals, ",") + "]"
}

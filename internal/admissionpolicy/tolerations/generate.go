// Package tolerations enforces toleratedBy with two ValidatingAdmissionPolicies, so that
// no webhook is called for a pod and it holds while taintkeeper is down.
//
// Their CEL has the data as literals, since a policy's parameters can go on being served
// out of date. Package admissionpolicy stores them.
package tolerations

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/celvariables"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// CEL allows an expression 100,000 characters and a cost of a million, and a request ten million. A part of the
// restrictions costs its size times the tolerations that concern it, times about 7. The message costs that again.
// These limits keep ordinary pods far inside the budget. A pod that passes it all the same is refused.
const (
	partSize     = 100
	partText     = 60_000
	maxConcerned = 150
	// maxTolerations bounds the cost of finding those.
	maxTolerations = 10_000
)

// Generate returns each admission policy that has anything to say, by its name.
func Generate(all []policy.Restriction, classes Classes) map[string]admissionv1.ValidatingAdmissionPolicySpec {
	specs := map[string]admissionv1.ValidatingAdmissionPolicySpec{}
	enforced := slices.DeleteFunc(slices.Clone(all), func(r policy.Restriction) bool { return r.Warn })
	if len(enforced) > 0 {
		// With Ignore, a pod that is too costly to judge would be admitted.
		specs[names.TolerationPolicy] = generate(enforced, admissionv1.Fail,
			[]admissionv1.NamedRuleWithOperations{writesOf("", "pods")}, "true", "")
	}
	if len(all) > 0 {
		warned := []admissionv1.NamedRuleWithOperations{
			writesOf("", "replicationcontrollers"),
			writesOf("apps", "deployments", "replicasets", "statefulsets", "daemonsets"),
			writesOf("batch", "jobs", "cronjobs"),
		}
		if len(enforced) < len(all) {
			warned = append(warned, writesOf("", "pods"))
		}
		// A pod that the first refuses needs no warning.
		const counts = "(request.resource.resource != 'pods' || r[0][5] == 'warn')"
		specs[names.TolerationWarnings] = generate(all, admissionv1.Ignore, warned, counts, addedCEL(all, classes))
	}
	return specs
}

func writesOf(group string, resources ...string) admissionv1.NamedRuleWithOperations {
	return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
		Rule: admissionv1.Rule{
			APIGroups: []string{group}, APIVersions: []string{"v1"},
			Resources: resources, Scope: new(admissionv1.NamespacedScope),
		},
	}}
}

const (
	specOf = `(has(X.spec.containers) ? X.spec : ` +
		`has(X.spec.jobTemplate) ? X.spec.jobTemplate.spec.template.spec : X.spec.template.spec)`
	// A mirror pod is exempt only from its kubelet, since anybody can write the annotation.
	mirror = `(request.userInfo.?username.orValue('').startsWith('system:node:') &&
 'system:nodes' in request.userInfo.?groups.orValue([]) &&
 'kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))`

	// A toleration becomes KEY=VALUE:EFFECT, with * for any value, which leaves out its tolerationSeconds.
	concerned = `.map(t, t.?key.orValue('') in KEYS, string(t.?key.orValue('')) + '=' +
 (t.?operator.orValue('') in ['', 'Equal'] && t.?key.orValue('') != '' ? string(t.?value.orValue('')) : '*') +
 ':' + string(t.?effect.orValue('')))`

	// A restriction r is [[key, value, effect, pattern of NAMESPACE/ACCOUNT, message, mode], then
	// [operator, label, values] for each requirement].
	tolerations = `[r[0][0] + '=' + r[0][1] + ':' + r[0][2], r[0][0] + '=' + r[0][1] + ':', ` +
		`r[0][0] + '=*:' + r[0][2], r[0][0] + '=*:', '=*:' + r[0][2], '=*:']`
	allowed = `variables.account.matches(r[0][3]) || size(r) > 1 && r.all(q, size(q) > 3 ||
 (q[1] in variables.labels && (q[2] == '' || q[2].contains(',' + variables.labels[q[1]] + ','))) == (q[0] == 'has'))`
)

// generate takes CEL for the restrictions that count, and for what admission adds to a template.
func generate(
	all []policy.Restriction, onError admissionv1.FailurePolicyType,
	writes []admissionv1.NamedRuleWithOperations, counts, added string,
) admissionv1.ValidatingAdmissionPolicySpec {
	// The binding leaves out the exempt namespaces.
	// Defaults are written out, so that what is stored equals what is generated.
	rules := admissionv1.ValidatingAdmissionPolicySpec{FailurePolicy: &onError}
	rules.MatchConstraints = &admissionv1.MatchResources{
		ResourceRules: writes, MatchPolicy: new(admissionv1.Equivalent),
		NamespaceSelector: &metav1.LabelSelector{}, ObjectSelector: &metav1.LabelSelector{},
	}
	variable := func(name, format string, args ...any) {
		rules.Variables = append(rules.Variables, admissionv1.Variable{
			Name: name, Expression: fmt.Sprintf(celvariables.Untyped(format), args...),
		})
	}
	tolerationsOf := func(object string) string {
		spec := strings.ReplaceAll(specOf, "X", "dyn("+object+")")
		if added == "" {
			return spec + ".?tolerations.orValue([])"
		}
		return fmt.Sprintf(
			"[%s].map(spec, spec.?tolerations.orValue([]) + (request.resource.resource == 'pods' ? dyn([]) : %s))[0]",
			spec, added)
	}
	// This spares most pods the rest, for which the API server converts the pod three more times. An update
	// that adds no toleration, and a mirror pod, can so never be refused for their cost.
	condition := fmt.Sprintf("[%s].exists(all, size(all) > 0", tolerationsOf("object"))
	if keys := keysOf(all); len(keys) < partText/2 {
		condition += fmt.Sprintf(" && (size(all) > %d || all.exists(t, t.?key.orValue('') in %s))", maxConcerned, keys)
	}
	condition += fmt.Sprintf(" &&\n(oldObject == null || all != %s)) &&\n!%s", tolerationsOf("oldObject"), mirror)
	rules.MatchConditions = []admissionv1.MatchCondition{{Name: "may-tolerate", Expression: condition}}
	variable("before", "oldObject == null ? [] : %s", tolerationsOf("oldObject"))
	variable("now", "%s", tolerationsOf("object"))
	variable("account", "request.namespace + '/' + string(%s.?serviceAccountName.orValue('default'))",
		strings.ReplaceAll(specOf, "X", "dyn(object)"))
	variable("labels", "dyn(namespaceObject).metadata.?labels.orValue({})")

	var refusals []string
	for i, part := range split(all) {
		pick := strings.Replace(concerned, "KEYS", keysOf(part), 1)
		variable(fmt.Sprint("now", i), "variables.now%s", pick)
		variable(fmt.Sprint("before", i), "variables.before%s", pick)
		variable(fmt.Sprint("new", i), "variables.now%d.filter(t, !(t in variables.before%[1]d))", i)
		variable(fmt.Sprint("refused", i),
			"size(variables.now%d) == 0 ? [] : size(variables.now%[1]d) > %d ? [%q] :\n[%s].map(r, "+
				"%s && sets.intersects(variables.new%[1]d, %[6]s) && !(%s), r[0][4])",
			i, maxConcerned, fmt.Sprintf("more than %d of its tolerations are for restricted taints", maxConcerned),
			literals(part), counts, tolerations, celvariables.Untyped(allowed))
		refusals = append(refusals, celvariables.Untyped(fmt.Sprint("variables.refused", i)))
	}
	variable("refused", "size(variables.now) > %d ? [%q] : %s",
		maxTolerations, fmt.Sprintf("it has more than %d tolerations", maxTolerations), strings.Join(refusals, " + "))
	rules.Validations = []admissionv1.Validation{{
		Expression: celvariables.Untyped("size(variables.refused) == 0"),
		MessageExpression: celvariables.Untyped("size(variables.refused) == 0 ? '' : " +
			"'in namespace ' + request.namespace + ', ' + string(variables.refused[0])"),
		Message: "the pod tolerates a taint that its namespace may not",
		Reason:  new(metav1.StatusReasonForbidden),
	}}
	return rules
}

// split keeps each part within both limits.
func split(all []policy.Restriction) (parts [][]policy.Restriction) {
	size := partText
	for _, r := range all {
		length := len(literal(r)) + 2
		size += length
		if size > partText || len(parts[len(parts)-1]) == partSize {
			parts = append(parts, nil)
			size = length
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], r)
	}
	return parts
}

// keysOf writes a map, in which CEL finds a key at once. It has the empty key too.
func keysOf(part []policy.Restriction) string {
	keys := sets.New(`"": true`)
	for _, r := range part {
		keys.Insert(strconv.Quote(r.Taint.Key) + ": true")
	}
	return "{" + strings.Join(sets.List(keys), ", ") + "}"
}

func literals(part []policy.Restriction) string {
	all := make([]string, len(part))
	for i, r := range part {
		all[i] = literal(r)
	}
	return strings.Join(all, ",\n")
}

// literal quotes all text. Go's ASCII escapes are CEL's too.
func literal(r policy.Restriction) string {
	list := func(texts ...string) string {
		for i, text := range texts {
			texts[i] = strconv.QuoteToASCII(text)
		}
		return "[" + strings.Join(texts, ",") + "]"
	}
	pattern := "^(" + strings.NewReplacer("*", ".*", ".", "[.]").Replace(strings.Join(r.Accounts(), "|")) + ")$"
	rows := []string{
		list(r.Taint.Key, r.Taint.Value, string(r.Taint.Effect),
			pattern, Refusal(r), map[bool]string{true: "warn"}[r.Warn]),
	}
	for _, q := range r.Selector {
		operator, values := "has", ""
		if slices.Contains([]selection.Operator{selection.NotIn, selection.NotEquals, selection.DoesNotExist},
			q.Operator()) {
			operator = "lacks"
		}
		if q.Values().Len() > 0 {
			values = "," + strings.Join(q.Values().List(), ",") + ","
		}
		rows = append(rows, list(operator, q.Key(), values))
	}
	return "[" + strings.Join(rows, ",") + "]"
}

// Refusal is the message for a pod that tolerates what it may not.
func Refusal(r policy.Restriction) string {
	return fmt.Sprintf("a pod may not tolerate %s: rule %q allows only %s",
		taint.Text(r.Taint), r.Rule, plaintext.Clip(r.String(), 300))
}

// Package tolerations enforces toleratedBy with two ValidatingAdmissionPolicies, so that
// no webhook is called for a pod and it holds while taintkeeper is down.
//
// The chart makes the policies and their bindings. The leader fills in their CEL, with
// the data as literals: a policy's parameters can go on being served out of date.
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

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// CEL allows an expression 100,000 characters and a cost of a million. A part of the
// restrictions costs its size times the tolerations that concern it, times about 25.
const (
	partSize     = 100
	partText     = 60_000
	maxConcerned = 150
	// maxTolerations bounds the cost of finding those. Past either limit a pod is refused,
	// since a pod that made the CEL fail would be admitted.
	maxTolerations = 10_000
)

// Rules is the part of a policy's spec that the leader owns.
type Rules struct {
	// MatchConditions spare most pods the rest, for which the API server converts the pod three more times.
	MatchConditions []admissionv1.MatchCondition `json:"matchConditions"`
	Variables       []admissionv1.Variable       `json:"variables"`
	Validations     []admissionv1.Validation     `json:"validations"`
}

// Generate returns the rules of each policy, by its name.
func Generate(all []policy.Restriction, classes Classes) map[string]Rules {
	enforced := slices.DeleteFunc(slices.Clone(all), func(r policy.Restriction) bool { return r.Warn })
	warned := fmt.Sprintf("(request.resource.resource != 'pods' || %t)", len(enforced) < len(all))
	return map[string]Rules{
		names.TolerationPolicy: generate(enforced, "true", "true", ""),
		// A pod that the first refuses needs no warning.
		names.TolerationWarnings: generate(all, warned, "(request.resource.resource != 'pods' || r[0][5] == 'warn')", addedCEL(all, classes)),
	}
}

const (
	specOf = `(has(X.spec.containers) ? X.spec : has(X.spec.jobTemplate) ? X.spec.jobTemplate.spec.template.spec : X.spec.template.spec)`
	// A mirror pod is exempt only from its kubelet, since anybody can write the annotation.
	mirror = `(request.userInfo.?username.orValue('').startsWith('system:node:') && 'system:nodes' in request.userInfo.?groups.orValue([]) &&
 'kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))`

	// A toleration becomes [key, value or *, effect], which leaves out its tolerationSeconds.
	concerned = `.map(t, t.?key.orValue('') in KEYS, [string(t.?key.orValue('')),
 t.?operator.orValue('') in ['', 'Equal'] && t.?key.orValue('') != '' ? string(t.?value.orValue('')) : '*', string(t.?effect.orValue(''))])`

	// A restriction r is [[key, value, effect, pattern of NAMESPACE/ACCOUNT, message, mode], then [operator, label, values] for each requirement].
	tolerates = `(t[0] == r[0][0] || t[0] == '') && (t[1] == '*' || t[1] == r[0][1]) && (t[2] == '' || t[2] == r[0][2])`
	allowed   = `variables.account.matches(r[0][3]) || size(r) > 1 && r.all(q, size(q) > 3 ||
 (q[1] in variables.labels && (q[2] == '' || q[2].contains(',' + variables.labels[q[1]] + ','))) == (q[0] == 'has'))`
)

// generate takes CEL for the requests that it applies to, for the restrictions that count, and for what admission adds to a template.
func generate(all []policy.Restriction, applies, counts, added string) (rules Rules) {
	if len(all) == 0 {
		return Rules{MatchConditions: []admissionv1.MatchCondition{{Name: "nothing-is-restricted", Expression: "false"}}}
	}
	variable := func(name, format string, args ...any) {
		rules.Variables = append(rules.Variables, admissionv1.Variable{Name: name, Expression: fmt.Sprintf(format, args...)})
	}
	tolerationsOf := func(object string) string {
		spec := strings.ReplaceAll(specOf, "X", "dyn("+object+")")
		if added == "" {
			return spec + ".?tolerations.orValue([])"
		}
		return fmt.Sprintf("[%s].map(spec, spec.?tolerations.orValue([]) + (request.resource.resource == 'pods' ? dyn([]) : %s))[0]", spec, added)
	}
	condition := applies
	if keys := keysOf(all); len(keys) < partText {
		condition += fmt.Sprintf(" && [%s].exists(all, size(all) > %d || all.exists(t, t.?key.orValue('') in %s))", tolerationsOf("object"), maxConcerned, keys)
	}
	rules.MatchConditions = []admissionv1.MatchCondition{{Name: "may-tolerate", Expression: condition}}
	variable("before", "oldObject == null ? [] : %s", tolerationsOf("oldObject"))
	variable("now", "%s", tolerationsOf("object"))
	variable("account", "request.namespace + '/' + string(%s.?serviceAccountName.orValue('default'))", strings.ReplaceAll(specOf, "X", "dyn(object)"))
	variable("labels", "dyn(namespaceObject).metadata.?labels.orValue({})")

	var refusals []string
	for i, part := range split(all) {
		pick := strings.Replace(concerned, "KEYS", keysOf(part), 1)
		variable(fmt.Sprint("now", i), "variables.now%s", pick)
		variable(fmt.Sprint("before", i), "variables.before%s", pick)
		variable(fmt.Sprint("new", i), "variables.now%d.filter(t, !(t in variables.before%[1]d))", i)
		variable(fmt.Sprint("refused", i), "size(variables.now%d) == 0 ? [] : size(variables.now%[1]d) > %d ? [%q] :\n[%s].map(r, %s && variables.new%[1]d.exists(t, %[6]s) && !(%s), r[0][4])",
			i, maxConcerned, fmt.Sprintf("more than %d of its tolerations are for restricted taints", maxConcerned), literals(part), counts, tolerates, allowed)
		refusals = append(refusals, fmt.Sprint("variables.refused", i))
	}
	variable("refused", "size(variables.now) > %d ? [%q] : %s", maxTolerations, fmt.Sprintf("it has more than %d tolerations", maxTolerations), strings.Join(refusals, " + "))
	rules.Validations = []admissionv1.Validation{{
		Expression:        "variables.now == variables.before || size(variables.refused) == 0 || " + mirror,
		MessageExpression: "size(variables.refused) == 0 ? '' : 'in namespace ' + request.namespace + ', ' + string(variables.refused[0])",
		Message:           "the pod tolerates a taint that its namespace may not",
		Reason:            new(metav1.StatusReasonForbidden),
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
	rows := []string{list(r.Taint.Key, r.Taint.Value, string(r.Taint.Effect), pattern, Refusal(r), map[bool]string{true: "warn"}[r.Warn])}
	for _, q := range r.Selector {
		operator, values := "has", ""
		if slices.Contains([]selection.Operator{selection.NotIn, selection.NotEquals, selection.DoesNotExist}, q.Operator()) {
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
	return fmt.Sprintf("a pod may not tolerate %s: rule %q allows only %s", taint.Text(r.Taint), r.Rule, plaintext.Clip(r.String(), 300))
}

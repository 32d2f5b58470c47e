// Package gate keeps a node that registers during an outage closed until it has its taints.
//
// The gate is a ValidatingAdmissionPolicy. The chart renders the part that picks the writes: those
// that take the birth taint off a node with no ledger. The leader fills in which nodes the policy concerns.
package gate

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// CEL allows an expression 100,000 characters. maxNames keeps one row far below that.
	partText = 60_000
	maxNames = 50

	// A row is a list of tests that a node must all pass. A test q is [kind, label key, operand].
	passes = `q[0] == 'name' ? object.metadata.name.matches(q[2]) :
q[0] in ['has', 'lacks'] ? (q[1] in variables.labels && (q[2] == '' || q[2].indexOf(',' + variables.labels[q[1]] + ',') >= 0)) == (q[0] == 'has') :
q[1] in variables.labels && variables.labels[q[1]].matches('^[0-9]{1,18}$') &&
(q[0] == 'gt' ? int(variables.labels[q[1]]) > int(q[2]) : int(variables.labels[q[1]]) < int(q[2]))`

	// refusal starts the message, and is how Keeper knows the gate's refusals from others.
	refusal = "this node stays closed until taintkeeper has given it its taints"
	remedy  = ". Bring taintkeeper back (see taintkeeper status). To open the node by hand, run " +
		"kubectl delete validatingadmissionpolicybinding " + names.Gate + ", and then kubectl taint node NAME " + corev1.TaintNodeNotReady + ":NoSchedule-"
)

// Generate returns the gate's validations. own is how taintkeeper's pods are placed.
//
// A node is held for as long as it takes only if those pods could never run on it. Any other
// may be the one that they need, so the gate gives way there once the chart's timeout has passed.
func Generate(closings []policy.Closing, own *corev1.PodSpec) []admissionv1.Validation {
	firm, yielding := sets.New[string](), sets.New[string]()
	for _, c := range closings {
		if keepsOff(c, own.Tolerations) {
			firm.Insert(rowsOf(c)...)
		} else {
			yielding.Insert(rowsOf(c)...)
		}
	}
	return slices.Concat(
		validations(sets.List(firm), "", refusal+remedy),
		validations(sets.List(yielding.Difference(firm)), "variables.timedOut || ", refusal+", or it has been Ready for gate.timeout"+remedy))
}

// keepsOff reports whether pods with these tolerations could run on none of the rule's nodes.
func keepsOff(c policy.Closing, tolerations []corev1.Toleration) bool {
	ofAnyValue := slices.Clone(tolerations)
	for i := range ofAnyValue {
		ofAnyValue[i].Operator = corev1.TolerationOpExists
	}
	for _, t := range c.Certain {
		applicable := tolerations
		if t.AnyValue {
			applicable = ofAnyValue
		}
		if len(pods.Untolerated(applicable, []corev1.Taint{t.Taint})) > 0 {
			return true
		}
	}
	return false
}

func validations(rows []string, unless, message string) (all []admissionv1.Validation) {
	for len(rows) > 0 {
		n, size := 1, len(rows[0])
		for ; n < len(rows) && size+len(rows[n]) < partText; n++ {
			size += len(rows[n]) + 2
		}
		all = append(all, admissionv1.Validation{
			Expression: fmt.Sprintf("%s![%s].exists(row, row.all(q,\n%s))", unless, strings.Join(rows[:n], ",\n"), passes),
			Message:    message,
			Reason:     new(metav1.StatusReasonForbidden),
		})
		rows = rows[n:]
	}
	return all
}

// rowsOf returns one row, or several for a rule with many names.
func rowsOf(c policy.Closing) (rows []string) {
	var tests []string
	for _, r := range c.Selector {
		tests = append(tests, labelTest(r))
	}
	patterns := c.Names
	if patterns == nil && len(tests) > 0 {
		return []string{"[" + strings.Join(tests, ",") + "]"}
	} else if patterns == nil {
		patterns = []string{"*"}
	}
	for some := range slices.Chunk(patterns, maxNames) {
		expressions := make([]string, len(some))
		for i, pattern := range some {
			expressions[i] = regexpOf(pattern)
		}
		byName := test("name", "", "^("+strings.Join(expressions, "|")+")$")
		rows = append(rows, "["+strings.Join(append(slices.Clip(tests), byName), ",")+"]")
	}
	return rows
}

// test quotes all text. Go's ASCII escapes are CEL's too.
func test(kind, key, operand string) string { return fmt.Sprintf("[%+q,%+q,%+q]", kind, key, operand) }

func labelTest(r labels.Requirement) string {
	values := strings.Join(r.Values().List(), ",")
	switch r.Operator() {
	case selection.GreaterThan, selection.LessThan:
		return test(string(r.Operator()), r.Key(), values)
	case selection.Exists:
		return test("has", r.Key(), "")
	case selection.DoesNotExist:
		return test("lacks", r.Key(), "")
	case selection.NotIn, selection.NotEquals:
		return test("lacks", r.Key(), ","+values+",")
	default:
		return test("has", r.Key(), ","+values+",")
	}
}

// special finds the parts of a name's pattern that do not stand for themselves in a regular expression.
var special = regexp.MustCompile(`\[[^\]]*\]|[^a-z0-9-]`)

func regexpOf(pattern string) string {
	return special.ReplaceAllStringFunc(pattern, func(part string) string {
		switch {
		case part == "*":
			return ".*"
		case part == "?":
			return "."
		case len(part) == 1:
			return regexp.QuoteMeta(part)
		}
		// The two syntaxes differ on ranges, so the members are listed. No name has the underscore, which keeps the list from being empty.
		members := strings.Map(func(c rune) rune {
			if matches, _ := path.Match(part, string(c)); matches { // Parse has checked the pattern.
				return c
			}
			return -1
		}, "abcdefghijklmnopqrstuvwxyz0123456789.-")
		return "[_" + members + "]"
	})
}

package policy

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	k8sselection "k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

var sourceFields = []string{
	"apiVersion", "kind", "namespace", "selector", "kubeconfigSecret",
	"nodeNameFrom", "providerIDFrom", "taintsFrom", "labelsFrom",
}

// readSelection has a when paid for by the team, if there is one.
func readSelection(f fields, team string) Selection {
	return Selection{
		Selector: readSelector(f["nodeSelector"]),
		Names:    readNames(f["nodeNames"]),
		When:     readCondition(f["when"], team),
		Source:   readSource(f["source"]),
	}
}

func requireSelection(c Clause, at yamldoc.Value, f fields) {
	if !f["allNodes"].Bool() && !f["nodeSelector"].Exists() && !f["nodeNames"].Exists() && !f["source"].Exists() {
		at.Errorf("%s selects no nodes; give it nodeSelector, nodeNames, source or \"allNodes: true\"", c)
	}
}

// readSelector reads kubectl's -l text, a plain map, or a LabelSelector.
func readSelector(v yamldoc.Value) labels.Requirements {
	if !v.Exists() {
		return nil
	}
	var requirements labels.Requirements
	sound := v.Sound(func() {
		switch {
		case v.IsList():
			v.Errorf("a selector is text such as \"pool=gpu,zone=a\", or a mapping; it cannot be a list")
		case v.IsScalar():
			var err error
			requirements, err = labels.ParseToRequirements(v.Text())
			if err != nil {
				problem, _, _ := strings.Cut(err.Error(), " (e.g.")
				if strings.Contains(v.Text(), ":") {
					problem = `write KEY=VALUE, such as "pool=gpu"`
				}
				v.Errorf("invalid selector %s%s: %s", plaintext.Quote(v.Text()), plaintext.PasteHint(v.Text()), problem)
			}
		case isLabelSelector(v):
			f := v.Fields("matchLabels", "matchExpressions")
			requirements = readEqualities(f["matchLabels"])
			for _, expression := range f["matchExpressions"].List() {
				requirements = append(requirements, readExpression(expression)...)
			}
		default:
			requirements = readEqualities(v)
		}
	})
	if sound && len(requirements) == 0 {
		v.Errorf("the selector is empty, which never means all; for every node write \"allNodes: true\" instead")
	}
	return requirements
}

// isLabelSelector goes by shape as well as by name, so that a misspelt
// matchLabels is reported as that and not as a label with a strange value.
func isLabelSelector(v yamldoc.Value) bool {
	return slices.ContainsFunc(v.Pairs(), func(pair yamldoc.Pair) bool {
		return pair.Name == "matchLabels" || pair.Name == "matchExpressions" ||
			strings.HasPrefix(strings.ToLower(pair.Name), "match") && !pair.Value.IsScalar()
	})
}

func readEqualities(v yamldoc.Value) labels.Requirements {
	var requirements labels.Requirements
	for _, pair := range v.Pairs() {
		if value, ok := readLabel(pair); ok {
			requirements = append(requirements,
				requirement(pair.Key, pair.Name, k8sselection.Equals, []string{value})...)
		}
	}
	return requirements
}

var operators = map[string]k8sselection.Operator{
	"In": k8sselection.In, "NotIn": k8sselection.NotIn,
	"Exists": k8sselection.Exists, "DoesNotExist": k8sselection.DoesNotExist,
}

func readExpression(v yamldoc.Value) labels.Requirements {
	f := v.Fields("key", "operator", "values")
	if !f["key"].Exists() || !f["operator"].Exists() {
		v.Errorf("an expression needs a key and an operator")
		return nil
	}
	var values []string
	for _, item := range f["values"].Items() {
		values = append(values, item.Text())
	}
	return requirement(v, f["key"].Text(),
		operators[f["operator"].OneOf("In", "NotIn", "Exists", "DoesNotExist")], values)
}

func requirement(at yamldoc.Value, key string, operator k8sselection.Operator, values []string) labels.Requirements {
	r, err := labels.NewRequirement(key, operator, values)
	if err != nil {
		at.Errorf("invalid selector: %v", err)
		return nil
	}
	return labels.Requirements{*r}
}

var namePattern = regexp.MustCompile(`^[a-z0-9.*?\[\]^-]+$`)

func readNames(v yamldoc.Value) []string {
	if !v.Exists() {
		return nil
	}
	var patterns []string
	sound := v.Sound(func() {
		EachText(v, func(item yamldoc.Value, text string) {
			if _, err := path.Match(text, ""); err != nil || !namePattern.MatchString(text) {
				item.Errorf("invalid node name %s: a name has lower-case letters, "+
					"digits, \"-\" and \".\", and may use *, ? and [0-9]", plaintext.Quote(text))
			}
			patterns = append(patterns, text)
		})
	})
	if sound && len(patterns) == 0 {
		v.Errorf("nodeNames is empty, which never means all; for every node write \"allNodes: true\" instead")
	}
	return patterns
}

func readCondition(v yamldoc.Value, team string) *when.Condition {
	if !v.Exists() {
		return nil
	}
	var text string
	if !v.Sound(func() { text = v.Text() }) {
		return nil
	}
	condition, err := when.CompileFor(team, text)
	if err != nil {
		v.Errorf("invalid when %s: %v", plaintext.Quote(text), err)
	}
	return condition
}

var dottedPath = regexp.MustCompile(`^[\w/-]+(\.[\w/-]+)*$`)

func readSource(v yamldoc.Value) *Source {
	if !v.Exists() {
		return nil
	}
	f := v.Fields(sourceFields...)
	read := func(v yamldoc.Value, what string, valid func(string) bool) string {
		text := strings.TrimSpace(v.Text())
		if v.Exists() && !valid(text) {
			v.Errorf("%s is not %s", plaintext.Quote(text), what)
		}
		return text
	}
	isName := func(text string) bool { return len(validation.IsDNS1123Subdomain(text)) == 0 }
	pathOf := func(field string) string {
		return read(f[field], "a dotted path such as spec.nodeName", dottedPath.MatchString)
	}
	s := &Source{
		APIVersion: read(f["apiVersion"], "GROUP/VERSION", func(text string) bool {
			gv, err := schema.ParseGroupVersion(text)
			return err == nil && isName(gv.Version) && isName(cmp.Or(gv.Group, "core"))
		}),
		Kind:           read(f["kind"], "a kind", func(text string) bool { return isName(strings.ToLower(text)) }),
		Namespace:      read(f["namespace"], "a namespace", isName),
		Selector:       labels.NewSelector().Add(readSelector(f["selector"])...).String(),
		NodeNameFrom:   pathOf("nodeNameFrom"),
		ProviderIDFrom: pathOf("providerIDFrom"),
		TaintsFrom:     pathOf("taintsFrom"),
		LabelsFrom:     pathOf("labelsFrom"),
	}
	secret := f["kubeconfigSecret"]
	if secret.IsMap() {
		reference := secret.Fields("name", "key")
		if !reference["name"].Exists() {
			secret.Errorf("kubeconfigSecret needs a name")
		}
		secret, s.KubeconfigKey = reference["name"], reference["key"].Text()
	}
	s.KubeconfigSecret = read(secret, "the name of a Secret", isName)
	if !f["apiVersion"].Exists() || !f["kind"].Exists() {
		v.Errorf("a source needs an apiVersion and a kind")
	}
	if f["nodeNameFrom"].Exists() == f["providerIDFrom"].Exists() {
		v.Errorf("a source needs exactly one of nodeNameFrom and providerIDFrom")
	}
	return s
}

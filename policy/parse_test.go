package policy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

const (
	testHeader = "apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n"
	ruleHead   = "rules:\n- name: r\n  allNodes: true\n"
)

func parseText(text string) (*policy.Policy, error) {
	return behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(testHeader + text)})
}

func mustParse(t *testing.T, text string) *policy.Policy {
	p, err := parseText(text)
	require.NoError(t, err, text)
	return p
}

// marksFor returns the taints and labels of the rules that select a node with these labels.
func marksFor(p *policy.Policy, set labels.Set) (all []string) {
	for _, r := range p.Rules.Candidates("n", set) {
		for _, w := range r.Wants {
			if r.SelectsLabels(set) {
				all = append(all, strings.TrimSuffix(taint.Text(w.Mark.With(w.Value)), ":"))
			}
		}
	}
	return all
}

func TestTaintsAsPeopleWriteThem(t *testing.T) {
	for written, want := range map[string]string{
		`[a=b:NoSchedule, "c=:NoSchedule", d:NoSchedule, {key: e, value: f, effect: NoSchedule}]`:                                        "a=b:NoSchedule c:NoSchedule d:NoSchedule e=f:NoSchedule",
		`{a: "b:NoSchedule", c: NoExecute, d: ":NoSchedule"}`:                                                                            "a=b:NoSchedule c:NoExecute d:NoSchedule",
		`a=b:NoSchedule, c:NoExecute,`:                                                                                                   "a=b:NoSchedule c:NoExecute",
		`[a:NO_SCHEDULE, b:prefer_no_schedule, " c = d : noexecute "]`:                                                                   "a:NoSchedule b:PreferNoSchedule c=d:NoExecute",
		"\n  - a=\"true\":NoSchedule\n  - b = c : NoSchedule":                                                                            "a=true:NoSchedule b=c:NoSchedule",
		`[{key: a, value: no, effect: NoSchedule}, {key: b, value: 1.10, effect: NoSchedule}, {key: c, value: 007, effect: NoSchedule}]`: "a=no:NoSchedule b=1.10:NoSchedule c=007:NoSchedule",
	} {
		assert.ElementsMatch(t, strings.Fields(want), marksFor(mustParse(t, ruleHead+"  taints: "+written), nil))
	}
	p := mustParse(t, "rules: [{name: r, nodeSelector: {a: no, b: 1.10}, labels: {c: 007}}]")
	assert.Equal(t, []string{"c=007"}, marksFor(p, labels.Set{"a": "no", "b": "1.10"}))
}

func TestMistakesAreNamedWithTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		ruleHead + "  taints: [a:NoSchedule-]":                              `p.yaml:6:12: taint "a:NoSchedule-": the trailing "-" is kubectl's form for removing`,
		ruleHead + "  taints: [a-]":                                         "kubectl's form for removing",
		ruleHead + "  taints: [a=b]":                                        `6:12: taint "a=b" has no effect`,
		ruleHead + "  taints: [a:NoSchedul]":                                `did you mean "NoSchedule"?`,
		ruleHead + "  taints: [{key: a=b, effect: NoSchedule}]":             `6:18: invalid key "a=b"`,
		ruleHead + "  taints: [a=b c:NoSchedule]":                           "it holds a space",
		ruleHead + "  taints: a=" + strings.Repeat("x", 64) + ":NoSchedule": "no more than 63",
		ruleHead + "  taints: [a:NoSchedule, a=b:NoSchedule]":               "6:26: taint \"a:NoSchedule\" is listed twice",
		ruleHead + "  taints: [karpenter.sh/x:NoSchedule]":                  "belongs to Karpenter",
		ruleHead + "  taint: a:NoSchedule":                                  `6:3: unknown field "taint"; did you mean "taints"?`,
		ruleHead + "  allNodes: true":                                       `6:3: repeated field "allNodes"`,
		ruleHead + "  labels: {a: b}\n  allow: {users: x}":                  "7:10: allow has no effect",
		ruleHead + "  labels: {a: b}\n  releaseFor: 1h":                     "releaseFor has no effect",
		ruleHead + "  class: gpus\nclasses: {gpu: {}}":                      `unknown class "gpus"; did you mean "gpu"?`,
		ruleHead + "  when: 1 + 1":                                          "gives int, not true or false",
		ruleHead + "  nodeSelector: {}":                                     "the selector is empty",
		ruleHead + "  nodeSelector: {matchLables: {a: b}}":                  `did you mean "matchLabels"?`,
		ruleHead + "  nodeSelector: !spot":                                  "is read as a YAML tag",
		ruleHead + "  nodeSelector: ! spot":                                 `6:17: "!" is read as a YAML tag`,
		ruleHead + "  maxEvictingNodes: 101%":                               "invalid maxEvictingNodes",
		ruleHead + "\ttaints: a:NoSchedule":                                 "6:1: a tab is used for indentation",
		ruleHead + "  taints:\u00a0a:NoSchedule":                            "no-break space",
		ruleHead + "```":                                                    "6:1: a Markdown code fence",
		"rules: [{name: r, when: 'true', labels: {a: b}}]":                  "selects no nodes",
		"rules:":       "rules has nothing under it",
		"paused: true": "the policy is empty",
		"guards: [{name: g, taints: node.kubernetes.io/not-ready}]":   "cannot guard it",
		"allow: {}\nrules: []\n---\n" + testHeader + "allow: {}":      "8:8: allow may stand only once, and is already at p.yaml:3",
		ruleHead + "  labels: {a: b}\nguards: [{name: r, taints: a}]": `the name "r" may stand only once`,
		"rules: &a [*a]": "aliases or nesting run away",
		"rules: " + strings.Repeat("[", 500) + strings.Repeat("]", 500): "aliases or nesting run away",
		"rules: []\n#" + strings.Repeat("x", 4<<20):                     "larger than the limit",
	} {
		_, err := parseText(text)
		assert.ErrorContains(t, err, want)
	}

	laughs := "a0: &a0 [x, x]\n"
	for i := range 40 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	_, err := parseText(laughs)
	require.ErrorContains(t, err, "aliases or nesting run away")

	_, err = parseText("rules: [{name: a, allNodes: true, taints: x}, {name: b, allNodes: true, taints: y}]")
	require.Len(t, strings.Split(err.Error(), "\n"), 2, "every mistake is reported")
}

func TestEveryFormOfAFileGivesTheSameResult(t *testing.T) {
	clean := testHeader + "rules:\n- name: a\n  allNodes: true\n  taints: [a:NoSchedule]\n- name: b\n  allNodes: true\n  taints: [b:NoSchedule]\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	require.NoError(t, err)
	var data any
	require.NoError(t, yaml.Unmarshal([]byte(clean), &data))
	tabbed, err := json.MarshalIndent(data, "", "\t")
	require.NoError(t, err)
	for name, text := range map[string]string{
		"a byte-order mark": "\ufeff" + clean, "UTF-16 with CRLF": utf16, "JSON with tabs": string(tabbed),
		"anchors":   testHeader + "rules: [&a {name: a, allNodes: true, taints: 'a:NoSchedule'}, {<<: *a, name: b, taints: 'b:NoSchedule'}]",
		"documents": "---\n" + strings.Replace(clean, "- name: b", "---\n# empty\n---\n"+testHeader+"rules:\n- name: b", 1),
	} {
		p, err := behavior.Language.Parse(policy.Files(&corev1.ConfigMap{BinaryData: map[string][]byte{"p.yml": []byte(text)}, Data: map[string]string{"README": "["}}))
		require.NoError(t, err, name)
		require.Equal(t, []string{"a:NoSchedule", "b:NoSchedule"}, marksFor(p, nil), name)
	}
}

func manyRules(n int) string {
	var b strings.Builder
	b.WriteString("rules:\n")
	for i := range n {
		fmt.Fprintf(&b, "- {name: r%d, nodeSelector: 'env=prod,pool=p%[1]d', taints: ['example.com/p%[1]d=true:NoSchedule'], protected: true}\n", i)
	}
	return b.String()
}

func TestAFullConfigMapOfRulesLoads(t *testing.T) {
	text := manyRules(10_000)
	require.Greater(t, len(text), 1<<20)
	require.Equal(t, []string{"example.com/p9999=true:NoSchedule"}, marksFor(mustParse(t, text), labels.Set{"env": "prod", "pool": "p9999"}))
}

func TestTheParserAndTheSchemaHaveTheSameFields(t *testing.T) {
	type object struct{ Properties map[string]any }
	var schema struct {
		object
		Defs map[string]object `json:"$defs"`
	}
	core, err := policy.Language{}.Schema()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(core), &schema))
	schema.Defs[""] = schema.object
	for name, known := range policy.CoreFields {
		assert.ElementsMatch(t, known, slices.Collect(maps.Keys(schema.Defs[name].Properties)), name)
	}
}

func TestTheSchemaTakesTheExamples(t *testing.T) {
	text, err := behavior.Language.Schema()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	compiled, err := jsonschema.NewCompiler().Compile(path)
	require.NoError(t, err)
	check := func(text []byte) error {
		var document any
		require.NoError(t, yaml.Unmarshal(text, &document))
		return compiled.Validate(document)
	}
	examples, _ := filepath.Glob("../examples/*.yaml")
	require.NotEmpty(t, examples)
	for _, file := range examples {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		_, err = behavior.Language.Parse(map[string][]byte{file: text})
		assert.NoError(t, err)
		assert.NoError(t, check(text), file)
	}
	for _, invalid := range []string{ruleHead + "  taint: x", ruleHead + "  taints: [a=b]", "rules: [{name: r, labels: {a: b}}]"} {
		assert.Error(t, check([]byte(testHeader+invalid)), invalid)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		ruleHead + "  taints: [a=b:NoSchedule, {key: c, effect: NoExecute, propagation: OnInitialization}]\n  protected: true\n  allow: {groups: [ops]}",
		"rules: &a [*a]", "guards: [{name: g, taints: ['*:NoExecute']}]", "authoritative: {nodeNames: 'n[0-9]'}",
		"rules: [{name: r, nodeSelector: {matchExpressions: [{key: a, operator: Exists}]}, when: 'true', labels: {a: b}}]",
		"rules: [{name: m, source: {apiVersion: x/v1, kind: M, nodeNameFrom: a.b, taintsFrom: c, kubeconfigSecret: {name: s}}}]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parseText(text)
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "p.yaml"), err)
			return
		}
		for _, r := range p.Rules.All {
			for _, w := range r.Wants {
				require.Empty(t, append(validation.IsQualifiedName(w.Mark.Key), validation.IsValidLabelValue(w.Value)...), "only valid marks may reach a patch")
			}
		}
	})
}

func TestWhensPastALimitAreRefusedWithTheirPlace(t *testing.T) {
	policyOf := func(n int, format string) map[string][]byte {
		text := []byte(testHeader + "rules:\n")
		for i := range n {
			text = fmt.Appendf(text, "- {name: r%d, allNodes: true, taints: 'a:NoSchedule', "+format+"}\n", i)
		}
		return map[string][]byte{"p.yaml": text}
	}
	_, err := behavior.Language.Parse(policyOf(10_001, "when: node.metadata.name == '%[1]d'"))
	require.ErrorContains(t, err, "p.yaml:10004:")
	require.ErrorContains(t, err, "limit of 10000 different whens")

	long := policyOf(41, "until: {when: node.metadata.name == '"+strings.Repeat("x", 10_000)+"%[1]d'}")
	_, err = behavior.Language.Parse(long)
	require.ErrorContains(t, err, "limit of 400000 bytes")
	_, err = behavior.Language.ParseAccepted(long)
	require.NoError(t, err, "a policy that has been in force still loads")

	_, err = behavior.Language.Parse(policyOf(41, "when: node.metadata.name == '"+strings.Repeat("x", 10_000)+"'"))
	require.NoError(t, err, "equal whens count once")
}

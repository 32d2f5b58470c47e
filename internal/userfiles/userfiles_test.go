package userfiles

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy"
)

func nodesIn(text string) ([]string, error) {
	dump, err := ReadDump("-", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	nodes, err := dump.Nodes()
	return slices.Sorted(maps.Keys(nodes)), err
}

func TestNoNodeIsLostOrMadeUp(t *testing.T) {
	const a, b = `{"kind": "Node", "metadata": {"name": "a"}}`, `{"metadata": {"name": "b"}}`
	const others = `{"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "c"}}, {"kind": "Role"}, {"apiVersion": "batch/v1", "kind": "Job"}`
	for _, text := range []string{a + b, "[" + a + "," + b + "]", `{"items": [` + a + "," + b + "," + others + "]}", "- " + a + "\n- " + b} {
		got, err := nodesIn(text)
		require.NoError(t, err, text)
		assert.Equal(t, []string{"a", "b"}, got, text)
	}
	for want, second := range map[string]string{
		`object 2: unknown kind "node"; did you mean "Node"?`: `{"kind": "node", "metadata": {"name": "b"}}`,
		`"Nodes"; did you mean`:                               `{"apiVersion": "v1", "kind": "Nodes"}`,
		`did you mean "DaemonSet"?`:                           `{"apiVersion": "apps/v1", "kind": "Deamonset"}`,
		"object 2: it has no kind":                            `{"metadata": {"name": "p", "namespace": "n"}}`,
	} {
		_, err := nodesIn(a + second)
		assert.ErrorContains(t, err, want)
	}
}

const head = "apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n"

func parse(text string) error {
	keys, err := ReadKeys([]File{{Name: "in.yaml", Data: []byte(text)}}, "taintkeeper-system")
	if err == nil {
		_, err = keys.Parse(policy.None(), nil)
	}
	return err
}

func TestAHugeFileIsRefusedWithoutBeingParsed(t *testing.T) {
	rules := "rules:\n" + strings.Repeat("- {name: r}\n", 1<<20)
	for _, text := range []string{head + rules, "# ConfigMap\n" + head + rules, "kind: ConfigMap\n" + rules} {
		allocations := testing.AllocsPerRun(1, func() {
			require.Empty(t, File{Data: []byte(text)}.Kind())
			require.ErrorContains(t, parse(text), "larger than the limit of 4 MiB")
		})
		require.Less(t, allocations, 1000.0, "parsing makes several for each line")
	}
}

func TestAConfigMapIsFoundAmongLargeManifests(t *testing.T) {
	text := "kind: Other\n" + strings.Repeat("# a comment\n", 1<<20) + "---\nkind: ConfigMap\nmetadata: {name: taintkeeper-policy}\ndata:\n  p.yaml: |\n    rulez: []\n"
	require.ErrorContains(t, parse(text), fmt.Sprintf(`in.yaml:%d:5: unknown field "rulez"`, 1<<20+7))
}

func TestATemplateIsCalledOne(t *testing.T) {
	for _, text := range []string{
		"rules:\n{{- toYaml .Values.rules | nindent 2 }}", "rules: {{ .Values.rules }}", "rules:\n- name: {{ .Release.Name }}-gpu",
		`rules: [{name: r, allNodes: true, taints: "{{ .Values.key }}:NoSchedule"}]`, `rules: [{name: r, nodeSelector: "pool={{ .Values.pool }}", taints: "a:NoSchedule"}]`,
		"{{ if .Values.on }}\nrules: []\n{{ end }}",
	} {
		assert.Regexp(t, `in.yaml:[34]:\d+: .*Helm`, parse(head+text), text)
	}
	require.NoError(t, parse(head+`rules: [{name: r, description: "See {{ .Docs }}", allNodes: true, taints: "a:NoSchedule"}]`))
}

func TestACommonSlipGetsTheRightForm(t *testing.T) {
	for rule, want := range map[string]string{
		`nodeSelector: "pool: gpu"`:                        `write KEY=VALUE, such as "pool=gpu"`,
		"allNodes: true, protected: true, allow: [admins]": "as in {groups: [platform-admins]}",
	} {
		assert.ErrorContains(t, parse(head+"rules: [{name: r, taints: 'a:NoSchedule', "+rule+"}]"), want)
	}
}

package admissionpolicy

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// What the generated CEL does is tested on an API server, in test/integration.

func files(text string) map[string][]byte {
	return map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text)}
}

func parse(t *testing.T, text string) *policy.Policy {
	p, err := behavior.Language.Parse(files(text))
	require.NoError(t, err)
	return p
}

func repeated(n int, format, separator string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(all, separator)
}

func itemsOf(table *Table, rule string) string {
	i := slices.IndexFunc(table.rows, func(r row) bool { return r.Clause.Name == rule })
	if i < 0 {
		return ""
	}
	return table.rows[i].items
}

const gpuRule = "- {name: gpu, nodeSelector: pool=gpu, taints: 'gpu:NoSchedule'}\n"

func TestANamesPatternMatchesTheSameAsItsRegularExpression(t *testing.T) {
	nodes := []string{"a", "b", "gpu-1", "gpu-12", "gpu.1", "gpux1", "gpu--", "z9"}
	for _, pattern := range []string{"*", "gpu.1", "gpu-?", "gpu-*2", "gpu-[0-9]", "gpu[^x]1", "gpu[.x]1", "[z-a]", "[^z-a]", "[[a]", "^a", "a]", "[*]", "[a-z][0-9]"} {
		expression := regexp.MustCompile("^(" + nameExpression(pattern) + ")$")
		for _, node := range nodes {
			want, err := path.Match(pattern, node)
			require.NoError(t, err)
			require.Equal(t, want, expression.MatchString(node), "%s on %s", pattern, node)
		}
	}
}

func TestARulesNameStaysText(t *testing.T) {
	const name = `a "b" \ |;#& ü 😀`
	escaped := escapedForJSON(name)
	require.NotRegexp(t, `[ |;#&"]`, escaped)
	var back string
	require.NoError(t, json.Unmarshal([]byte(`"`+escaped+`"`), &back))
	require.Equal(t, name, back)
}

func TestALargePolicyFitsAndLeavesOtherRulesAlone(t *testing.T) {
	hosts := repeated(2300, "ip-10-0-%d.eu-central-1.compute.internal", ",")
	for name, c := range map[string]struct {
		rules string
		// widens holds the labels of a node that a stand-in holds, if there is one.
		widens labels.Set
	}{
		"a long list of values":       {rules: "- {name: r, nodeSelector: 'zone=a,hostname in (" + hosts + ")', taints: 't:NoSchedule'}"},
		"a long list of names":        {rules: "- {name: r, nodeNames: [" + hosts + ", 'db-*'], taints: 't:NoSchedule'}"},
		"a rule for each of 3,000":    {rules: repeated(3000, "- {name: r%d, nodeSelector: example.com/feature-%[1]d=true, taints: 't:NoSchedule'}", "\n")},
		"a long list to leave out":    {"- {name: r, nodeSelector: 'zone=a,hostname notin (" + hosts + ")', taints: 't:NoSchedule'}", labels.Set{"zone": "a"}},
		"a rule for each of 13,500":   {repeated(13_500, "- {name: r%d, nodeNames: node-%[1]d, taints: 't:NoSchedule'}", "\n"), labels.Set{}},
		"names that must be escaped":  {repeated(2000, "- {name: '"+strings.Repeat("?", 200)+"%d', nodeNames: n, taints: 't:NoSchedule'}", "\n"), labels.Set{}},
		"many taints for a long list": {"- {name: r, nodeNames: [" + hosts + "], taints: [" + repeated(50, "t%d:NoSchedule", ",") + "]}", labels.Set{}},
	} {
		t.Run(name, func(t *testing.T) {
			p := parse(t, "rules:\n"+gpuRule+c.rules)
			table := NewTable(p, &corev1.PodSpec{})
			require.Contains(t, itemsOf(table, "gpu"), "|F gpu:NoSchedule")
			require.Equal(t, c.widens != nil, len(table.TooLarge) > 0)
			require.Equal(t, c.widens != nil, table.Widens("other", c.widens))
			require.Equal(t, c.widens != nil && len(c.widens) == 0, table.Widens("other", labels.Set{"zone": "b"}))
			size := 0
			for _, v := range birth(table).Variables {
				require.Less(t, len(v.Expression), 100_000)
				size += len(v.Expression)
			}
			require.Less(t, size, 1<<20)
		})
	}
}

func TestATeamHoldsNodesOnlyForAWhileAndTakesNoOtherTeamsRoom(t *testing.T) {
	p := parse(t, "rules:\n"+gpuRule+"teams:\n"+repeated(100, "- {name: t%d, namespace: t%[1]d, nodeSelector: team=t%[1]d, keys: 't%[1]d/*'}", "\n"))
	parts := map[string]*policy.TeamPolicy{}
	for team, n := range map[string]int{"t0": 200, "t1": 10} {
		var err error
		parts[team], err = behavior.Language.ParseAcceptedTeam(team, files("rules:\n"+repeated(n, "- {name: r%d, nodeSelector: rack=r%[1]d, taints: '"+team+"/a:NoSchedule'}", "\n")))
		require.NoError(t, err)
	}
	table := NewTable(p.Join(parts), &corev1.PodSpec{})
	require.Contains(t, itemsOf(table, "t1/r9"), "|T t1/a:NoSchedule")
	require.NotEmpty(t, table.TooLarge)
	for _, rule := range table.TooLarge {
		require.True(t, strings.HasPrefix(rule, "t0/"), rule)
	}
	require.True(t, table.Widens("n", labels.Set{"team": "t0"}))
	require.False(t, table.Widens("n", labels.Set{"team": "t1"}))
}

func TestTheGateGivesWayWhereverOurPodsMayRun(t *testing.T) {
	own := &corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "dedicated", Value: "system"}}}
	const general, system = "{name: a, nodeSelector: general, taints: 'dedicated=general:NoSchedule'", "{name: b, nodeSelector: s, taints: 'dedicated=system:NoSchedule'"
	for rules, givesWay := range map[string]bool{
		general + "}":                              false,
		system + "}, " + general + "}":             false,
		general + "}, " + system + ", mode: Warn}": false,
		general + "}, " + system + "}":             true,
		general + ", existing: Keep}":              true,
		general + "}, {name: m, source: {apiVersion: v1, kind: M, nodeNameFrom: n, taintsFrom: t}}": true,
	} {
		items := itemsOf(NewTable(parse(t, "rules: ["+rules+"]"), own), "a")
		require.Contains(t, items, " dedicated:NoSchedule general ")
		require.Equal(t, givesWay, !strings.Contains(items, "|"+givesFirmly), rules)
	}
}

func TestAPolicyThatHasNothingToSayIsLeftOut(t *testing.T) {
	all := &Settings{Birth: true, Gate: true, Tolerations: true}
	const restricted = "{name: r, allNodes: true, taints: 't:NoSchedule', toleratedBy: {namespaces: a"
	for _, c := range []struct {
		rule     string
		settings *Settings
		want     []string
	}{
		{"", all, nil},
		{"{name: r, allNodes: true, labels: {a: b}}", all, nil},
		{"{name: r, allNodes: true, taints: 't:NoSchedule', mode: Warn}", all, nil},
		{"{name: r, allNodes: true, taints: 't:NoSchedule', when: 'true'}", all, nil},
		{"{name: r, allNodes: true, taints: 't:NoSchedule', when: 'true', protected: true, for: 1m}", all, nil},
		{"{name: r, allNodes: true, taints: 't:NoSchedule', when: 'true', protected: true}", all, []string{names.Gate}},
		{"{name: r, allNodes: true, taints: 't:PreferNoSchedule'}", all, []string{names.Birth}},
		{restricted + ", mode: Warn}}", all, []string{names.Birth, names.Gate, names.TolerationWarnings}},
		{restricted + "}}", all, []string{names.Birth, names.Gate, names.TolerationWarnings, names.TolerationPolicy}},
		{restricted + "}}", &Settings{}, nil},
	} {
		generated := generate(inputs{parse(t, "rules: ["+c.rule+"]"), c.settings, &corev1.PodSpec{}}, nil)
		require.ElementsMatch(t, c.want, slices.Collect(maps.Keys(generated)), c.rule)
	}
}

func TestATeamsTaintThatTheMainPolicyMayOverruleIsLeftToThePlanner(t *testing.T) {
	const grant = "teams: [{name: ml, namespace: ml, allNodes: true, keys: 'ml/*', effects: [NoSchedule, NoExecute]}]\n"
	for main, isUnsure := range map[string]bool{
		"rules: [{name: r, allNodes: true, taints: 'ml/a:NoSchedule'}]":                            false,
		"rules: [{name: r, allNodes: true, taints: 'ml/a:NoSchedule', until: {when: 'true'}}]":     true,
		"rules: [{name: r, allNodes: true, absent: 'ml/a:NoSchedule'}]":                            true,
		"guards: [{name: g, taints: 'ml/a:NoSchedule', restrict: [Add]}]":                          true,
		"guards: [{name: g, taints: 'ml/a:NoExecute', restrict: [Add]}]":                           true,
		"guards: [{name: g, taints: 'ml/b'}, {name: w, taints: '*', restrict: [Add], mode: Warn}]": false,
	} {
		p := parse(t, grant+main)
		part, err := behavior.Language.ParseTeam(p.Teams["ml"], files("rules: [{name: r, allNodes: true, taints: 'ml/a:NoExecute'}]"))
		require.NoError(t, err)
		table := NewTable(p.Join(map[string]*policy.TeamPolicy{"ml": part}), &corev1.PodSpec{})
		require.Equal(t, isUnsure, strings.Contains(itemsOf(table, "ml/r"), "|"+unsure), main)
	}
}

package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

const mlGrant = "teams: [{name: ml, namespace: ml, nodeSelector: pool=gpu, keys: ['ml.example.com/*']}]\n"

func teamFiles(text string) map[string][]byte {
	return map[string][]byte{"t.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text)}
}

func teamRule(fields string) string { return "rules: [{name: r, allNodes: true, " + fields + "}]" }

func TestAGrantThatMakesNoSenseIsRefused(t *testing.T) {
	one := func(fields string) string { return "teams: [{name: ml, namespace: ml, " + fields + "}]" }
	second := func(fields string) string {
		return strings.Replace(mlGrant, "}]", "}, {allNodes: true, "+fields+"}]", 1)
	}
	for text, want := range map[string]string{
		one("keys: a"):        `team "ml" has no nodes`,
		one("allNodes: true"): `team "ml" needs keys`,
		one("allNodes: true, keys: 'a:NoSchedule'"):                 "list a team's effects under effects",
		one("allNodes: true, keys: a, effects: Never"):              `"Never"`,
		one("allNodes: true, keys: node.kubernetes.io/not-ready"):   "so no team can have it",
		one("allNodes: true, keys: a, when: 'true'"):                `unknown field "when"`,
		"teams: [{name: ML, allNodes: true, keys: a}]":              "a team needs a name",
		second("name: web, namespace: ml, keys: a"):                 `a team with the namespace "ml" may stand only once`,
		second("name: ml, namespace: web, keys: a"):                 `a team with the name "ml" may stand only once`,
		second("name: web, namespace: web, keys: '*/gpu'"):          `overlaps the keys of team "ml"`,
		second("name: web, namespace: web, keys: ml.example.com/a"): `overlaps the keys of team "ml"`,
		mlGrant + "guards: [{name: ml/g, taints: a}]":               `names that start with "ml/" are those of team "ml"`,
	} {
		_, err := parseText(text)
		assert.ErrorContains(t, err, want, text)
	}
	require.Empty(t, mustParse(t, second("name: web, namespace: web, keys: ['web.example.com/*', 'ml.example.org/*']")).Warnings())
	require.Contains(t, mustParse(t, second("name: web, namespace: web, keys: pool")).Warnings()[0], `label pool, which team "web" may set`)
}

func TestATeamIsDeniedWhatIsOutsideItsGrant(t *testing.T) {
	grant := mustParse(t, strings.Replace(mlGrant, "]}]", "], effects: [NoSchedule, NoExecute]}]", 1)).Teams["ml"]
	const own, evicting = "taints: 'ml.example.com/a:NoSchedule', ", "taints: 'ml.example.com/a:NoExecute', "
	const list = "[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20]"
	for text, want := range map[string]string{
		teamRule("taints: 'web/a:NoSchedule'"):                                    `t.yaml:3:43: taint web/a:NoSchedule is outside the grant of team "ml", which has the keys [ml.example.com/*] and the effects [NoSchedule NoExecute]`,
		teamRule("taints: 'ml.example.com/a:PreferNoSchedule'"):                   "PreferNoSchedule is outside the grant",
		teamRule("labels: {pool: gpu}"):                                           "label pool is outside the grant",
		teamRule("absent: '*'"):                                                   "pattern * is outside the grant",
		teamRule("absent: 'ml.*'"):                                                "pattern ml.* is outside the grant",
		"guards: [{name: g, taints: '*.example.com/*'}]":                          "is outside the grant",
		"classes: {c: {taints: 'web/a:NoSchedule'}}\nrules: []":                   "t.yaml:3:23: taint web/a",
		"classes: {c: {toleratedBy: {namespaces: a}}}\nrules: []":                 "toleratedBy is outside the grant",
		teamRule(own + "toleratedBy: {namespaces: a}"):                            "toleratedBy is outside the grant",
		teamRule(own + "source: {apiVersion: v1, kind: Secret, nodeNameFrom: a}"): "source is outside the grant",
		teamRule(evicting + "drain: false"):                                       "drain: false is outside the grant",
		teamRule(evicting + "drain: {onTimeout: Evict}"):                          "onTimeout: Evict is outside the grant",
		"paused: true\nrules: []":                                                 "paused is outside the grant",
		"allow: {groups: a}\nrules: []":                                           "allow is outside the grant",
		"evictionInterval: 1ms\nrules: []":                                        "evictionInterval is outside the grant",
		"confirmAbove: 9\nrules: []":                                              "confirmAbove is outside the grant",
		"authoritative: {allNodes: true}":                                         "authoritative is outside the grant",
		mlGrant:                                                                   "teams is outside the grant",
		teamRule(own + "when: size(node.status.images) > 0"):                      "cannot read node.status.images",
		teamRule(own + "when: '" + list + ".all(a, " + list + ".all(b, " + list + ".all(c, a+b+c > 0)))'"): "costs more than the limit of 5000",
		"rules: []\n#" + strings.Repeat("x", 64<<10):                                                       "limit of 64 KiB",
		"guards:\n" + repeated(201, "- {name: g%d, taints: ml.example.com/a}\n"):                           "limit of 200 rules and guards",
		teamRule(own + "until: {daemonSets: [" + repeated(21, "a/b%d,") + "]}"):                            "limit of 20 DaemonSets",
		teamRule("taints: [" + repeated(400, "'ml.example.com/%d:NoSchedule',") + "]"):                     "limit of 96 KiB of one node's ledger",
	} {
		_, err := behavior.Language.ParseTeam(grant, teamFiles(text))
		assert.ErrorContains(t, err, want)
	}
	_, err := behavior.Language.ParseTeam(grant, teamFiles("rules:\n"+repeated(180, "- {name: r%d, nodeSelector: pool=p%[1]d, taints: 'ml.example.com/p%[1]d:NoSchedule', protected: true}\n")))
	require.NoError(t, err)
}

func joinedWith(t *testing.T, main, team string) *policy.Policy {
	part, err := behavior.Language.ParseAcceptedTeam("ml", teamFiles(team))
	require.NoError(t, err)
	return mustParse(t, main).Join(map[string]*policy.TeamPolicy{"ml": part})
}

func TestATeamsRulesAreNarrowedToItsGrant(t *testing.T) {
	p := joinedWith(t, "teams: [{name: ml, namespace: ml, nodeNames: 'gpu-*', keys: [a, 'b*']}]", `rules:
- {name: r, nodeNames: '*-1', taints: 'a:NoSchedule, a:NoExecute, c:NoSchedule', labels: {bb: x, c: x}}
- {name: gone, allNodes: true, taints: 'c:NoSchedule'}
guards: [{name: g, taints: '*:NoSchedule, bb'}]`)
	require.Equal(t, []string{"ml/r", "ml/g"}, p.Names())
	require.Equal(t, []policy.Want{{Mark: policy.Mark{Key: "a", Effect: "NoSchedule"}}, {Mark: policy.Mark{Key: "bb"}, Value: "x"}}, p.Rules.All[0].Wants)
	require.Equal(t, "[a:NoSchedule b*:NoSchedule bb:NoSchedule bb:PreferNoSchedule]", fmt.Sprint(p.Guards.All[0].Patterns))
	for name, selected := range map[string]bool{"gpu-1": true, "gpu-2": false, "web-1": false} {
		require.Equal(t, selected, p.Rules.All[0].SelectsName(name), name)
	}
}

func repeated(n int, format string) (text string) {
	for i := range n {
		text += fmt.Sprintf(format, i)
	}
	return text
}

func TestTeamsShareTheirLimitsEqually(t *testing.T) {
	grantOf := func(teams int, nodes string) *policy.Team {
		return mustParse(t, "teams:\n"+repeated(teams, "- {name: t%d, namespace: t%[1]d, keys: 't%[1]d/*', "+nodes+"}\n")).Teams["t0"]
	}
	require.Equal(t, policy.OfOneTeam, grantOf(10, "nodeSelector: 'env=prod,pool=p%[1]d'").Limits)
	require.Equal(t, 32<<10, grantOf(5, "allNodes: true").Limits.Ledger)
	require.Equal(t, 32<<10, grantOf(5, "nodeSelector: 'team%[1]d=yes'").Limits.Ledger, "one node may have all those labels")

	crowded, rules := grantOf(100, "nodeSelector: env=prod"), func(n int, fields string) string { return "rules:\n" + repeated(n, "- {name: r%d, "+fields+"}\n") }
	for text, want := range map[string]string{
		rules(50, "nodeSelector: 'env=prod,pool=p%[1]d', taints: 't0/p%[1]d:NoSchedule'"):           "",
		rules(25, "allNodes: true, taints: 't0/a:NoSchedule', when: node.metadata.name == '%[1]d'"): "",
		rules(5, "allNodes: true, taints: 't0/p%[1]d:NoSchedule'"):                                  "",
		rules(10, "allNodes: true, taints: 't0/p%[1]d:NoSchedule'"):                                 "limit of 1.6 KiB of one node's ledger",
		rules(51, "allNodes: true, taints: 't0/a:NoSchedule'"):                                      "limit of 50 rules and guards",
		rules(26, "allNodes: true, taints: 't0/a:NoSchedule', when: node.metadata.name == '%[1]d'"): "limit of 25 different whens",
		rules(6, "nodeNames: n%[1]d, taints: 't0/a:NoSchedule', until: {daemonSets: a/b%[1]d}"):     "limit of 5 DaemonSets",
		"rules: []\n#" + strings.Repeat("x", 21<<10):                                                "limit of 20.5 KiB",
	} {
		if _, err := behavior.Language.ParseTeam(crowded, teamFiles(text)); want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

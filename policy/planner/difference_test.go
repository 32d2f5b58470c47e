package planner_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

var ruleList = regexp.MustCompile(`(?s)rules: \[(.*)\]\nguards`)

func rulesIn(text string) []string {
	return slices.DeleteFunc(strings.Split(ruleList.FindStringSubmatch(text)[1], ",\n  "), func(rule string) bool { return rule == "" })
}

// drawEdit changes one thing in a drawn policy. The result may be invalid.
func drawEdit(t *rapid.T, text string) string {
	other := drawPolicy(t, features{trusted: true, lasting: true})
	rules := rulesIn(text)
	at := rapid.IntRange(0, len(rules)).Draw(t, "at")
	next, added := min(at+1, len(rules)), rulesIn(other)
	switch pick(t, "edit", "delete", "add", "add a new key", "replace", "reverse", "class", "allow", "mode", "the rest") {
	case "delete":
		rules = slices.Delete(rules, at, next)
	case "add":
		rules = slices.Insert(rules, at, added[:min(1, len(added))]...)
	case "add a new key":
		rules = slices.Insert(rules, at, "{name: fresh, allNodes: true, taints: 'fresh:"+pick(t, "effect", "NoSchedule", "NoExecute")+"'}")
	case "replace":
		rules = slices.Replace(rules, at, next, added[:min(1, len(added))]...)
	case "reverse":
		slices.Reverse(rules)
	case "class":
		text = strings.Replace(text, "groups: ops", "groups: [ops, dev]", 1)
	case "allow":
		text += "allow: {users: root}\n"
	case "mode":
		text += "mode: Warn\n"
	default:
		text = other
	}
	return ruleList.ReplaceAllLiteralString(text, "rules: ["+strings.Join(rules, ",\n  ")+"]\nguards")
}

func TestAnEditWeakensNothingOnANodeThatItDoesNotConcern(t *testing.T) {
	spared := 0
	rapid.Check(t, func(t *rapid.T) {
		lifetime(t, func(s *sim, _ *corev1.Node, _ []change) {
			for range 4 {
				text := drawEdit(t, s.text)
				edited, err := parseText(text)
				if err != nil || policy.Differ(s.p, edited).Concerns(s.node, planner.SelectedLabels(s.node)) {
					continue
				}
				if text != s.text {
					spared++
				}
				require.Empty(t, planner.Weakened(s.p, edited, s.world(), s.node), text)
			}
		})
	})
	require.Greater(t, spared, 100)
}

func TestWhichNodesAnEditOfOneRuleConcerns(t *testing.T) {
	concerns := func(s *sim) bool {
		return policy.Differ(s.p, mustParse(t, plain)).Concerns(s.node, planner.SelectedLabels(s.node))
	}
	require.True(t, concerns(newSim(t, protected).register(inPool).do(ops, drop(gpu))), "one that it selects")
	require.True(t, concerns(newSim(t, protected).register(inPool).do(dev, label("pool=web"))), "one that a relabel left its taint on")
	require.False(t, concerns(newSim(t, protected).register(label("pool=web"))))
}

func TestANewRuleConcernsOnlyNodesWhereItCanMeetAProtectedTaint(t *testing.T) {
	concerns := func(s *sim, taint string) bool {
		edited := strings.Replace(s.text, "rules: [", "rules: [{name: new, allNodes: true, taints: '"+taint+"'}, ", 1)
		require.NotEqual(t, s.text, edited)
		return policy.Differ(s.p, mustParse(t, edited)).Concerns(s.node, planner.SelectedLabels(s.node))
	}
	const lasting = "rules: [{name: a, allNodes: true, taints: 'a=1:NoSchedule', protected: true}]"
	const waiting = "rules: [{name: a, allNodes: true, taints: 'a=1:NoSchedule', protected: true, until: {daemonSets: [a/b]}}]"
	require.False(t, concerns(newSim(t, lasting).register(inPool), "b:NoSchedule"))
	require.True(t, concerns(newSim(t, lasting).register(inPool), "a=2:NoSchedule"), "it gives the same key")
	require.True(t, concerns(newSim(t, waiting).register(inPool), "b:NoSchedule"), "it may end the wait")
}

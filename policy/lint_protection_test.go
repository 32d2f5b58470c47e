package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

func warningsOf(t *testing.T, text string) string {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text)})
	require.NoError(t, err)
	return strings.Join(p.Warnings(), "\n")
}

func TestTwoProtectorsThatAllowNobodyInCommon(t *testing.T) {
	pair := func(first, second string) string {
		return fmt.Sprintf("rules:\n- {name: a, taints: 'k:NoSchedule', protected: true, %s}\n- {name: b, taints: 'k=v:NoSchedule', protected: true, %s}\n", first, second)
	}
	const ops, dev, all = "allow: {groups: ops}, ", "allow: {groups: dev}, ", "allNodes: true"
	for selections, meet := range map[[2]string]bool{
		{"nodeSelector: pool=gpu", "nodeSelector: pool=gpu"}:                 true,
		{"nodeSelector: pool=gpu", "nodeSelector: env=staging"}:              true,
		{"nodeSelector: 'pool in (a,b)'", "nodeSelector: 'pool in (b,c)'"}:   true,
		{"nodeSelector: pool", "nodeSelector: pool!=gpu"}:                    true,
		{"nodeSelector: pool=gpu", "nodeNames: [n1]"}:                        true,
		{"nodeNames: ['gpu-*']", "nodeNames: ['*-1']"}:                       true,
		{"nodeNames: [gpu-1]", "nodeNames: ['gpu-?']"}:                       true,
		{"nodeSelector: gen", "nodeSelector: gen>3"}:                         true,
		{all, "nodeNames: [n1]"}:                                             true,
		{"nodeSelector: pool=gpu", "nodeSelector: pool=web"}:                 false,
		{"nodeSelector: 'pool=gpu,env=a'", "nodeSelector: 'pool=gpu,env=b'"}: false,
		{"nodeSelector: env=staging", "nodeSelector: env!=staging"}:          false,
		{"nodeSelector: spot", "nodeSelector: '!spot'"}:                      false,
		{"nodeNames: [n1, n2]", "nodeNames: [n3]"}:                           false,
		{"nodeNames: ['gpu-*']", "nodeNames: ['web-*']"}:                     false,
	} {
		for _, text := range []string{pair(ops+selections[0], dev+selections[1]), pair(ops+selections[1], dev+selections[0])} {
			assert.Equal(t, meet, strings.Contains(warningsOf(t, text), `no user is allowed by both rule "a" and rule "b", which each protect k:NoSchedule`), text)
		}
	}
	for text, warns := range map[string]bool{
		pair(ops+all, all): true,
		pair(all, all):     false,
		pair(ops+all, "allow: {groups: [dev, ops]}, "+all):                                               false,
		pair(ops+all, "allow: {groups: 'system:authenticated'}, "+all):                                   false,
		pair("allow: {users: 'system:serviceaccount:a:b'}, "+all, "allow: {serviceAccounts: a/b}, "+all): false,
		pair(ops+all, dev+"mode: Warn, "+all):                                                            false,
		pair(ops+all, ops+all) + "allow: {groups: break-glass}":                                          false,
		pair(ops+all, ops+all) + "guards: [{name: g, " + dev + "taints: 'k*'}]":                          true,
		pair(ops+all, ops+all) + "guards: [{name: g, " + dev + "taints: k, restrict: Add}]":              false,
	} {
		assert.Equal(t, warns, warningsOf(t, text) != "", text)
	}
}

func TestWhereTheTopLevelAllowIsLeftOnlyAPlanWarns(t *testing.T) {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, allow: {groups: break-glass}, rules: [
		{name: a, allNodes: true, taints: 'k:NoSchedule', protected: true, allow: {groups: ops}},
		{name: b, allNodes: true, taints: 'k:NoSchedule', protected: true, allow: {groups: dev}}]}`)})
	require.NoError(t, err)
	assert.Empty(t, p.Lint())
	assert.Equal(t, []string{`only the top-level allow is allowed by both rule "a" and rule "b", which each protect k:NoSchedule`}, p.Warnings())
}

func TestALockoutIsFoundAmongThousandsOfPools(t *testing.T) {
	text := "rules:\n"
	for i := range 3001 {
		text += fmt.Sprintf("- {name: r%d, nodeSelector: 'env=prod,pool=p%d', taints: 'k:NoSchedule', protected: true, allow: {groups: g%[1]d}}\n", i, i%3000)
	}
	assert.Regexp(t, `^no user is allowed by both rule "r0" and rule "r3000"[^\n]*$`, warningsOf(t, text))
}

func TestPatternsThatCannotBeMeant(t *testing.T) {
	for text, want := range map[string]string{
		"rules: [{name: r, allNodes: true, absent: ['kubernetes.azure.com/*']}]": "matches nothing, since * passes over the taints of AKS",
		"guards: [{name: g, taints: ['*.kubernetes.io/*:NoSchedule']}]":          "matches nothing",
		"rules: [{name: r, allNodes: true, absent: true}]":                       `absent of rule "r" takes a list of taints, and reads true as a key`,
		"guards: [{name: g, taints: Yes}]":                                       "reads Yes as a key",
		"guards: [{name: g, taints: k, allow: {groups: ['${admins}']}}]":         "group ${admins}, which looks like a template",
		"authoritative: {allNodes: true, keep: false}":                           "reads false as a key",
	} {
		assert.Contains(t, warningsOf(t, text), want)
	}
	assert.Empty(t, warningsOf(t, "rules: [{name: r, allNodes: true, absent: [kubernetes.azure.com/scalesetpriority, 'example.com/*', '*']}]"))
}

package policytest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

func TestACasePassesOnlyIfAllThatItSaysIsSo(t *testing.T) {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [
		{name: gpu, nodeSelector: pool=gpu, taints: 'gpu:NoSchedule', protected: true, allow: {groups: ops},
		 toleratedBy: {namespaces: ml-*, namespaceSelector: team=ml, serviceAccounts: mon/exporter}},
		{name: web, nodeSelector: pool=web, taints: 'web:NoSchedule'}]}`)})
	require.NoError(t, err)
	run := func(checks string) (*Report, error) {
		return Run(t.Context(), p, "own", []userfiles.File{{Name: "cases.yaml", Data: []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicyTest,
			cases: [{name: c, node: {metadata: {name: n, labels: {pool: gpu}}}, ` + checks + `}]}`)}})
	}
	for checks, failed := range map[string]int{
		"taints: ['gpu:NoSchedule']": 0, "taints: []": 1,
		"remove: [{taint: gpu, user: dev, allowed: false}]":                                     0,
		"remove: [{taint: gpu, user: dev, allowed: true}]":                                      1,
		"remove: [{taint: gpu, user: dev, groups: [ops], allowed: true}]":                       0,
		"tolerate: [{taint: gpu, namespace: shop, allowed: false}]":                             0,
		"tolerate: [{taint: gpu, namespace: shop, allowed: true}]":                              1,
		"tolerate: [{taint: gpu, namespace: ml-1, allowed: false}]":                             1,
		"tolerate: [{taint: gpu, namespace: mon, allowed: true}]":                               1,
		"tolerate: [{taint: gpu, namespace: mon, serviceAccount: exporter, allowed: true}]":     0,
		"tolerate: [{taint: gpu, namespace: shop, namespaceLabels: {team: ml}, allowed: true}]": 0,
		"tolerate: [{taint: gpu, namespace: own, allowed: true}]":                               0,
	} {
		report, err := run(checks)
		require.NoError(t, err, checks)
		assert.Equal(t, failed, report.Failed, checks)
		assert.Equal(t, []string{"web"}, report.Unreached)
	}
	_, err = run("remove: [{taint: web, user: dev, allowed: true}]")
	assert.ErrorContains(t, err, "has no such taint")
	_, err = run("tolerate: [{taint: web, namespace: shop, allowed: true}]")
	assert.ErrorContains(t, err, "has no such taint")
}

func TestACaseSeesWhatBackfillWillHaveDone(t *testing.T) {
	for rule, want := range map[string][2]string{
		"taints: 'k:NoSchedule', maxUnavailable: 1, when: 'true', for: 1m":               {"", "'k:NoSchedule'"},
		"taints: 'k:NoExecute', maxUnavailable: 1, drain: {}":                            {"'k:NoExecute'", "'k:NoExecute'"},
		"taints: 'k:NoSchedule', until: {when: 'false', timeout: 1m, onTimeout: Remove}": {"'k:NoSchedule'", ""},
	} {
		p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [{name: r, allNodes: true, " + rule + "}]}")})
		require.NoError(t, err)
		report, err := Run(t.Context(), p, "own", []userfiles.File{{Name: "cases.yaml", Data: fmt.Appendf(nil, `{apiVersion: taintkeeper.io/v1, kind: TaintPolicyTest, cases: [
			{name: before, node: {metadata: {name: n}}, after: 59s, taints: [%s]},
			{name: then, node: {metadata: {name: n}}, after: 1m, taints: [%s]}]}`, want[0], want[1])}})
		require.NoError(t, err)
		assert.Zero(t, report.Failed, "%s: %v", rule, report.Cases)
		assert.Empty(t, report.Unreached, rule)
	}
}

package behavior

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy"
)

func parse(text string) (*policy.Policy, error) {
	return Language.Parse(map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text)})
}

func TestAFieldThatCanHaveNoEffectIsAnError(t *testing.T) {
	const noSchedule, noExecute = "taints: 'a:NoSchedule', ", "taints: 'a:NoExecute', "
	for fields, want := range map[string]string{
		noSchedule + "for: 1m":                                                "it has no when and no source",
		noSchedule + "clearAfter: 1m":                                         "it has no when and no source",
		noSchedule + "when: 'true', for: 0s":                                  "must be longer than 0",
		noSchedule + "when: 'true', for: 1m, until: {when: 'true'}":           "gives running nodes no taint",
		noSchedule + "drain: {}":                                              "no NoExecute",
		noExecute + "drain: true":                                             `write "drain: {}"`,
		noExecute + "drain: {}, until: {when: 'true'}":                        "no NoExecute",
		noSchedule + "until: {timeout: 1m}":                                   "waits for nothing",
		noSchedule + "until: {when: 'true', onTimeout: Remove}":               "without a timeout",
		noSchedule + "until: {daemonSets: driver}":                            "NAMESPACE/NAME",
		noExecute + "until: {when: 'true', again: OnReboot}":                  "cannot go with NoExecute",
		noSchedule + "until: {when: 'true'}, maxNodes: 1":                     "gives running nodes no taint",
		noSchedule + "until: {when: 'true'}, protected: true, releaseFor: 1h": "never put back",
		"labels: {a: b}, until: {when: 'true'}":                               "it has no taints",
		noSchedule + "maxUnavailable: 0":                                      "write a count of at least 1",
		noSchedule + "maxUnavailable: 0%":                                     "from 1% to 100%",
		noSchedule + "maxUnavailable: 101%":                                   "from 1% to 100%",
		noSchedule + "until: {when: 'true'}, maxUnavailable: 1":               "gives running nodes no taint",
		noSchedule + "minReady: 1m":                                           "it has no maxUnavailable",
		noSchedule + "maxUnavailable: 1, minReady: 90":                        "unit",
		"absent: a, maxUnavailable: 1":                                        "gives running nodes no taint",
		noSchedule + "absent: '*'":                                            "itself gives",
		"absent: node.kubernetes.io/not-ready":                                "cannot keep it off",
		"absent: []":                                                          "absent is empty",
		"absent: a, existing: Keep":                                           "has no effect on absent",
		"labels: {a: b}, maxNodes: 1":                                         "gives running nodes no taint",
	} {
		_, err := parse("rules: [{name: r, allNodes: true, " + fields + "}]")
		assert.ErrorContains(t, err, want, fields)
	}
	p, err := parse("rules: [{name: r, allNodes: true, taints: 'a:NoSchedule', maxEvictingNodes: 1}]")
	require.NoError(t, err)
	require.Contains(t, p.Warnings()[0], "has no effect")
}

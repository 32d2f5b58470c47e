package behavior

import (
	"slices"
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

// The gate, the birth policy and the autoscaler checks know no field, and go by these answers alone.
func TestWhatEachFieldSaysOfItsRule(t *testing.T) {
	type terms struct {
		atBirth, closing, keeps bool
		lifetime                policy.Lifetime
	}
	for fields, want := range map[string]terms{
		"":                             {true, true, true, policy.Lasting},
		"maxNodes: 1":                  {true, true, true, policy.Lasting},
		"drain: {}":                    {true, true, true, policy.Lasting},
		"until: {when: 'true'}":        {true, true, false, policy.AtStartup},
		"when: 'true', clearAfter: 1m": {true, true, true, policy.Conditional},
		"when: 'true', for: 1m":        {false, false, true, policy.Conditional},
		"maxUnavailable: 1":            {true, false, true, policy.Conditional},
	} {
		p, err := parse("rules: [{name: r, allNodes: true, protected: true, taints: 'a:NoExecute', " + fields + "}]")
		require.NoError(t, err, fields)
		r := p.Rules.Named("r")
		assert.Equal(t, want, terms{r.ActsAtBirth(), r.Closing(), r.KeepsTaints(), r.Lifetime(r.Wants[0])}, fields)
	}
}

// A name ends the keys of stored records, and a field has one reader.
func TestNamesAndFieldsAreEachBehaviorsOwn(t *testing.T) {
	var names []string
	owners := map[string]string{}
	for _, b := range Language {
		names = append(names, b.Name())
		for _, field := range policy.FieldNames(b.Schema()) {
			assert.Empty(t, owners[field], field)
			owners[field] = b.Name()
		}
	}
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(names))), len(names))
	assert.Subset(t, names, []string{"delay", "until", "drain", "roll"})
}

package policy_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

func TestTheIndexOffersEveryRuleThatSelectsANodeInOrder(t *testing.T) {
	text := "apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\nrules:\n"
	for i, selection := range []string{
		"allNodes: true", "nodeSelector: a=1", "nodeSelector: 'a in (1,2),b=1'", "nodeSelector: b", "nodeSelector: '!b'", "nodeSelector: a!=1",
		"nodeSelector: 'a>1'", "nodeNames: 'n*'", "nodeNames: [n1, n1, m], nodeSelector: a=2", "nodeSelector: 'a in (1,1)'",
	} {
		text += fmt.Sprintf("- {name: r%d, %s, labels: {x: z}}\n", i, selection)
	}
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(text)})
	require.NoError(t, err)
	for _, name := range []string{"n1", "m", "other"} {
		for _, set := range []labels.Set{nil, {"a": "1"}, {"a": "2", "b": "1"}, {"b": ""}, {"a": "3", "c": "", "d": "", "e": ""}} {
			misses := func(r *policy.Rule) bool { return !r.SelectsLabels(set) || !r.SelectsName(name) }
			require.Equal(t, slices.DeleteFunc(slices.Clone(p.Rules.All), misses), slices.DeleteFunc(p.Rules.Candidates(name, set), misses), "%s %v", name, set)
		}
	}
}

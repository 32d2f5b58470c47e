package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

func TestToleratedByPastItsLimitsIsRefusedButStillLoads(t *testing.T) {
	files := func(n int, namespaces string) map[string][]byte {
		text := "apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\nclasses: {c: {toleratedBy: {namespaces: '" + namespaces + "'}}}\nrules:\n"
		for i := range n {
			text += fmt.Sprintf("- {name: r%d, allNodes: true, class: c, taints: 't%[1]d:NoSchedule'}\n", i)
		}
		return map[string][]byte{"p.yaml": []byte(text)}
	}
	_, err := behavior.Language.Parse(files(1200, "a"))
	require.NoError(t, err)
	for want, tooMuch := range map[string]map[string][]byte{
		"p.yaml:1205:3: toleratedBy covers more than the limit of 1200": files(1201, "a"),
		"longer than the limit of 300000":                               files(20, strings.Repeat("namespace,", 1900)),
	} {
		_, err = behavior.Language.Parse(tooMuch)
		require.ErrorContains(t, err, want)
		_, err = behavior.Language.ParseAccepted(tooMuch)
		require.NoError(t, err)
	}
}

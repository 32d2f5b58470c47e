package schedule

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

func TestTeamsShareTurnsAndNeverGoBeforeTheMainPolicy(t *testing.T) {
	rule := func(name string) string {
		return fmt.Sprintf("rules: [{name: r, nodeSelector: %s, taints: '%[1]s:NoExecute', drain: false, maxEvictingNodes: 100%%}]\n", name)
	}
	w := newWorld(t, two, rule("main")+`teams:
- {name: a, namespace: a, allNodes: true, keys: a, effects: NoExecute}
- {name: b, namespace: b, allNodes: true, keys: b, effects: NoExecute}`)
	teams := map[string]*policy.TeamPolicy{}
	for _, name := range []string{"a", "b"} {
		var err error
		teams[name], err = behavior.Language.ParseAcceptedTeam(name, map[string][]byte{"t.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + rule(name))})
		require.NoError(t, err)
	}
	w.p = w.p.Join(teams)
	w.Restart(w.now, w.p, nil)
	all := []string{"a1", "a2", "a3", "a4", "b1", "b2", "main1"}
	for _, name := range all {
		w.write(name, name[:len(name)-1])
		w.run(time.Second)
	}
	var order []string
	for range all {
		for _, name := range all {
			if w.has(name, name[:len(name)-1]+":NoExecute") && !slices.Contains(order, name) {
				order = append(order, name)
			}
		}
		w.run(w.p.EvictionInterval)
	}
	require.Equal(t, []string{"a1", "main1", "b1", "a2", "b2", "a3", "a4"}, order)
}

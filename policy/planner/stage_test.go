package planner

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

func TestAStageThatNeverSettlesIsReported(t *testing.T) {
	p, err := policy.Parse(map[string][]byte{"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [{name: r, nodeNames: other, taints: 'k:NoSchedule'}]}")})
	require.NoError(t, err)
	node, rule := &corev1.Node{}, p.Rules.Named("r")
	require.Empty(t, PlanNode(p, World{}, node).Statuses)

	defer func(all []stage) { stages = all }(stages)
	stages = []stage{{wants: func(in *Input) (answer Output) {
		w := Wish{Verb: GiveOnce, By: rule.Clause, Stake: Stake{Want: rule.Wants[0], Rule: rule}}
		if in.marks.Get(w.Stake.Mark).Present {
			w.Verb = Expire
		}
		answer.Wish(w.Stake.Mark, w)
		return answer
	}}}
	problems := slices.DeleteFunc(PlanNode(p, World{}, node).Statuses, func(s Status) bool { return s.State != Damaged })
	require.Len(t, problems, 1)
	require.Contains(t, problems[0].Message, "after 16 passes")
}

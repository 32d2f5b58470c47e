package planner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// field is a behavior that every rule has, and that a test gives a step.
type field func(*planner.Input, *policy.Rule, *planner.Output)

func (field) Name() string         { return "test" }
func (field) Schema() string       { return "{}" }
func (field) Read(d *policy.Draft) { d.Timed = true }

func (f field) Step(in *planner.Input, out *planner.Output) { f(in, in.Policy.Rules.All[0], out) }

func simWith(t *testing.T, f field, text string) *sim {
	p, err := append(policy.Language{f}, behavior.Language...).Parse(map[string][]byte{"p.yaml": []byte(testHeader + text)})
	require.NoError(t, err)
	s := newSim(t, text)
	s.p = p
	return s
}

func TestABehaviorThatNeverSettlesIsReported(t *testing.T) {
	s := simWith(t, func(in *planner.Input, rule *policy.Rule, out *planner.Output) {
		w := planner.Wish{Verb: planner.GiveOnce, By: rule.Clause, Stake: planner.Stake{Want: rule.Wants[0], Rule: rule}}
		if in.Marks.Get(w.Stake.Mark).Present {
			w.Verb = planner.Expire
		}
		out.Wish(w.Stake.Mark, w)
	}, "rules: [{name: r, nodeNames: other, taints: 'k:NoSchedule'}]").registerUnseen()
	problems := s.statuses(planner.Damaged)
	require.Len(t, problems, 1)
	require.Contains(t, problems[0].Message, "after 16 passes")
}

type visits struct {
	Count int `json:"count"`
}

// countOnce counts the times that it finds no record, and so stays at 1 for as long as its record is read.
func countOnce(in *planner.Input, rule *policy.Rule, out *planner.Output) {
	r := planner.Recall[visits](in, rule)
	if r.Phase == "" {
		r.Memory.Count++
	}
	out.Keep(r.In("counted", in.Now))
}

func TestABehaviorHasAMemoryOfItsOwn(t *testing.T) {
	s := simWith(t, countOnce, "rules: [{name: r, allNodes: true, when: 'true', for: 1m, taints: 'k:NoSchedule'}]").register()
	const record = `.test":{"rule":"r","phase":"counted","since":"2030-01-01T00:00:00Z","count":1`
	require.Contains(t, s.node.Annotations[names.Ledger], record+"}")
	s.after(time.Minute).backfill().has("k:NoSchedule")
	require.Contains(t, s.node.Annotations[names.Ledger], record+"}")

	t.Run("a later release's fields are kept", func(t *testing.T) {
		s.node.Annotations[names.Ledger] = strings.Replace(s.node.Annotations[names.Ledger], record, record+`,"next":[1.10]`, 1)
		s.do(dev, put("other:NoSchedule")).quiet()
		require.Contains(t, s.node.Annotations[names.Ledger], record+`,"next":[1.10]}`)
	})
	t.Run("a malformed memory is reported and rebuilt", func(t *testing.T) {
		s.node.Annotations[names.Ledger] = strings.Replace(s.node.Annotations[names.Ledger], `"count":1`, `"count":"many"`, 1)
		require.Contains(t, s.statuses(planner.Damaged)[0].Message, `.test" cannot be read, and is rebuilt`)
		require.Empty(t, s.backfill().has("k:NoSchedule", "other:NoSchedule").statuses(planner.Damaged))
	})
}

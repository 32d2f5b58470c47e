package checkup

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestWhatIsSaidOfAPolicyThatIsNotInForce(t *testing.T) {
	for name, c := range map[string]struct {
		cause           error
		problem, remedy string
	}{
		"invalid":     {errors.New("p.yaml:1:1: one\np.yaml:2:1: two"), "is invalid, and is not in force:\np.yaml:1:1: one\np.yaml:2:1: two", "kubectl -n own edit configmap"},
		"unconfirmed": {&revisions.Refusal{Policy: "abc", Reasons: []string{"it weakens protection"}}, "confirmed:\nit weakens protection", "taintkeeper.io/confirm=abc"},
		"unjudged":    {revisions.ErrUnjudged, "is not in force", "as soon as one runs"},
	} {
		checker := &checker{cluster: kube.Cluster{Namespace: "own"}, nodes: forecast.Snapshot{}, Status: &Status{Policy: "the last good one"}}
		checker.checkPolicy(t.Context(), policy.None(), c.cause)
		require.Len(t, checker.problems, 1, name)
		assert.Contains(t, checker.problems[0].Problem, c.problem, name)
		assert.Contains(t, checker.problems[0].Remedy, c.remedy, name)
	}
}

func TestTheRemedyForASpentConfirmationWorks(t *testing.T) {
	c := &checker{Status: &Status{}}
	c.checkEdit("it", "own", policy.None().After(policy.Lineage{Spent: "abc"}), &revisions.Refusal{Policy: "abc"})
	assert.Contains(t, c.problems[0].Remedy, "taintkeeper.io/confirm=abc,abc")
}

func TestOneOutageIsOneProblem(t *testing.T) {
	for name, one := range map[string]struct {
		probes string
		led    bool
		want   []string
	}{
		"no replica":          {replicas.Failed, false, []string{"taintkeeper is down", "held"}},
		"as a viewer sees it": {replicas.Skipped, false, []string{"taintkeeper is down", "held"}},
		"no route to them":    {replicas.Failed, true, []string{"a replica runs, but", "held"}},
		"no outage":           {replicas.Reached, false, []string{"first", "held", "second"}},
	} {
		c := &checker{Status: &Status{Probes: []replicas.Probe{{Result: one.probes}}}}
		c.symptom("first", "")
		c.problem("held", "")
		c.symptom("second", "")
		c.foldSymptoms(one.led)
		require.Len(t, c.problems, len(one.want), name)
		for i, start := range one.want {
			assert.True(t, strings.HasPrefix(c.problems[i].Problem, start), "%s: %s", name, c.problems[i].Problem)
		}
		assert.Contains(t, fmt.Sprint(c.problems), "second", name)
	}
}

func TestASourceThatCannotBeReadIsOneProblemWhoseRemedyGoesByItsCause(t *testing.T) {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [
		{name: a, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node}, taints: 'a:NoSchedule'},
		{name: b, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node}, taints: 'b:NoSchedule'}]}`)})
	require.NoError(t, err)
	frozen := schedule.Counts{planner.Frozen: 2}
	for _, forbidden := range []bool{true, false} {
		c, view := &checker{Status: &Status{}}, replicas.View{Failures: []replicas.SourceFailure{{Source: p.Sources()[0], Error: "no such resource", Forbidden: forbidden}}}
		report := &replicas.Report{Problems: []string{"source M cannot be read: no such resource"}}
		c.checkRules(p, schedule.Summary{Rules: []schedule.RuleCounts{{Name: "a", Counts: frozen}, {Name: "b", Counts: frozen}}}, view, report)
		require.Len(t, c.problems, 1)
		assert.Equal(t, []string{`so rule "a" is frozen on 2 nodes`, `so rule "b" is frozen on 2 nodes`}, c.problems[0].Details)
		assert.Equal(t, forbidden, strings.Contains(c.problems[0].Remedy, "rbac.sources"))
	}
}

package replicas

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestAReportOfAHugePolicyStaysSmallAndKeepsWhatNeedsAttention(t *testing.T) {
	s := schedule.Summary{Rules: make([]schedule.RuleCounts, 5000), LedgerProblems: slices.Repeat([]string{strings.Repeat("x", 5000)}, 500)}
	s.Rules[4999] = schedule.RuleCounts{Name: "last", Counts: schedule.Counts{planner.Held: 1}}
	text := Publish(&policy.Policy{ID: "h"}, s, Report{})
	require.Less(t, len(text), 100<<10)

	report := ParseReport(text, "h")
	require.Equal(t, "last", report.Rules[0].Name)
	require.Equal(t, 5000, len(report.Rules)+report.MoreRules)
	require.Equal(t, "and 480 more problems", report.Problems[len(report.Problems)-1])
	require.Nil(t, ParseReport(text, "another policy"))
}

func TestALockThatDoesNotCoverEveryWriteOrFailsOpenIsAFault(t *testing.T) {
	faults := func(onFailure admissionv1.FailurePolicyType, resources ...string) string {
		rule := admissionv1.RuleWithOperations{Operations: []admissionv1.OperationType{"*"}, Rule: admissionv1.Rule{APIGroups: []string{""}, Resources: resources}}
		lock := admissionv1.ValidatingWebhook{Name: lockEntry, FailurePolicy: &onFailure, Rules: []admissionv1.RuleWithOperations{rule}}
		return strings.Join(faultsOf([]admissionv1.ValidatingWebhook{lock}, validated[:2]), "\n")
	}
	assert.Empty(t, faults(admissionv1.Fail, "nodes", "nodes/status"))
	assert.Empty(t, faults(admissionv1.Fail, "*/*"))
	assert.Contains(t, faults(admissionv1.Fail, "*"), "has lost its rule for UPDATE of nodes/status")
	assert.Contains(t, faults(admissionv1.Ignore, "*/*"), "fails open")
}

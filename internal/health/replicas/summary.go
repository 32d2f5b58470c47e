package replicas

import (
	"errors"
	"slices"

	json "github.com/go-json-experiment/json/v1"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Report is the leader's view of the cluster.
type Report struct {
	Policy string          `json:"policy"`
	Paused bool            `json:"paused"`
	Nodes  int             `json:"nodes"`
	Counts schedule.Counts `json:",embed"`
	// Rules holds those that need attention first, and MoreRules counts the ones left out.
	Rules     []schedule.RuleCounts `json:"rules"`
	MoreRules int                   `json:"moreRules,omitempty"`
	Problems  []string              `json:"problems"`
	// Sources holds those that the leader cannot read.
	Sources []SourceFailure `json:"sources,omitempty"`
	// Workloads says why the leader cannot use each DaemonSet, the CSINodes or drain.
	Workloads map[string]string `json:"workloads,omitempty"`
	// Reading is whether some of those have only not answered yet.
	Reading bool `json:"reading,omitempty"`
	// ConfigurationFaults says what is wrong with the webhook configurations.
	ConfigurationFaults []string `json:"configurationFaults,omitempty"`
	// Failing counts the nodes that backfill keeps failing on. Failures gives the causes that no rule's counts show.
	Failing  int      `json:"failing,omitempty"`
	Failures []string `json:"failures,omitempty"`
	// BackfillOff is whether the leader only reports.
	BackfillOff bool `json:"backfillOff,omitempty"`
}

// Past returns, by rule, what the leader has seen of the nodes that had a place. The report may be nil.
func (r *Report) Past() map[string]schedule.Past {
	past := map[string]schedule.Past{}
	for _, rule := range ptr.Deref(r, Report{}).Rules {
		past[rule.Name] = rule.Past
	}
	return past
}

// These keep a report near 100 KiB.
const (
	maxRules    = 100
	maxProblems = 20
	maxText     = 400
)

// Publish fills in a report from a summary, and returns it as JSON.
func Publish(p *policy.Policy, s schedule.Summary, r Report) string {
	r.Policy, r.Paused, r.Nodes, r.Counts = p.ID, p.Paused, s.Nodes, s.Total.WithZeros()
	r.Problems, r.Failures = firstProblems(slices.Concat(r.Problems, s.LedgerProblems)), firstProblems(r.Failures)
	r.Rules = append([]schedule.RuleCounts{}, s.Rules...)
	if len(r.Rules) > maxRules {
		urgency := func(r schedule.RuleCounts) int {
			inTrouble := slices.ContainsFunc(schedule.Troubles, func(state planner.State) bool {
				return r.Counts[state] > 0
			})
			if inTrouble {
				return 2
			}
			return min(len(r.Causes)+r.Counts[planner.Due]+r.Places, 1)
		}
		slices.SortStableFunc(r.Rules, func(a, b schedule.RuleCounts) int { return urgency(b) - urgency(a) })
		r.Rules, r.MoreRules = r.Rules[:maxRules], len(r.Rules)-maxRules
	}
	for i, rule := range r.Rules {
		r.Rules[i].Causes = map[planner.State]string{}
		for _, state := range schedule.Troubles {
			if cause := rule.Causes[state]; cause != "" {
				r.Rules[i].Causes[state] = plaintext.Clip(cause, maxText)
			}
		}
	}
	text, _ := json.MarshalIndent(r, "", "  ") // Strings and numbers cannot fail to encode.
	return string(text)
}

func firstProblems(problems []string) []string {
	first := []string{}
	for _, problem := range problems[:min(len(problems), maxProblems)] {
		first = append(first, plaintext.Clip(problem, maxText))
	}
	if more := len(problems) - maxProblems; more > 0 {
		first = append(first, "and "+plaintext.Count(more, "more problem"))
	}
	return first
}

// ParseReport reads a report. One that is missing, damaged or of another policy gives nil.
func ParseReport(text, policyID string) *Report {
	var r Report
	// A field that this release does not know lands among the counts.
	// If it is no number, the rest is read all the same.
	err := json.Unmarshal([]byte(text), &r)
	_, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	if damaged := err != nil && !mistyped; damaged || r.Policy != policyID {
		return nil
	}
	return &r
}

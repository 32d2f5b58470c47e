package survey

import (
	"encoding/json"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/plaintext"
)

// Report is a Survey as the status ConfigMap holds it.
type Report struct {
	Policy string `json:"policy"`
	Paused bool   `json:"paused"`
	Nodes  int    `json:"nodes"`
	Counts
	// Rules holds those that need attention first, and MoreRules counts the ones left out.
	Rules     []Rule   `json:"rules"`
	MoreRules int      `json:"moreRules,omitempty"`
	Problems  []string `json:"problems"`
}

// These keep a report under 100 KiB, so that it fits beside the saved policy.
const (
	maxRules    = 100
	maxProblems = 20
	maxText     = 400
)

// Report returns the survey, and problems from elsewhere, as JSON.
func (s *Survey) Report(problems []string) string {
	r := Report{Policy: s.Policy.Hash(), Paused: s.Policy.Paused(), Nodes: s.Nodes, Counts: s.Total, Rules: []Rule{}, Problems: []string{}}
	rules := s.Rules()
	if len(rules) > maxRules {
		urgency := func(r Rule) int { return 2*min(r.Held+r.Frozen, 1) + min(r.Due+r.Released, 1) }
		slices.SortStableFunc(rules, func(a, b Rule) int { return urgency(b) - urgency(a) })
		rules, r.MoreRules = rules[:maxRules], len(rules)-maxRules
	}
	for _, rule := range rules {
		rule.Problem = plaintext.Clip(rule.Problem, maxText)
		r.Rules = append(r.Rules, rule)
	}
	problems = slices.Concat(problems, s.LedgerProblems)
	for _, problem := range problems[:min(len(problems), maxProblems)] {
		r.Problems = append(r.Problems, plaintext.Clip(problem, maxText))
	}
	if more := len(problems) - maxProblems; more > 0 {
		r.Problems = append(r.Problems, "and "+plaintext.Count(more, "more problem"))
	}
	text, _ := json.MarshalIndent(r, "", "  ") // Strings and numbers cannot fail to encode.
	return string(text)
}

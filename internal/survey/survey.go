// Package survey adds up the plans of all nodes. Whether a rule's NoExecute is
// held is decided here, for backfill and for everything that foretells it.
package survey

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Counts are numbers of nodes.
type Counts struct {
	Matched int `json:"matched"`
	// Due nodes wait for backfill. Held ones wait for an admin.
	Due      int `json:"due"`
	Held     int `json:"held"`
	Released int `json:"released"`
	Frozen   int `json:"frozen"`
}

// Rule is the state of one rule or guard across the cluster.
type Rule struct {
	Name string `json:"name"`
	Counts
	// Evicting counts the running nodes that are due the rule's NoExecute or
	// that backfill gave it. The rule is held while that is more than Limit.
	Evicting int `json:"evicting,omitempty"`
	Limit    int `json:"maxEvictingNodes,omitempty"`
	// Problem is why the rule is frozen, on one of the nodes where it is.
	Problem string `json:"problem,omitempty"`
}

// HoldText says why the rule's NoExecute is held.
func (r Rule) HoldText() string {
	return fmt.Sprintf("%s, more than maxEvictingNodes (%d) of rule %q", plaintext.Count(r.Evicting, "running node"), r.Limit, r.Name)
}

// FreezeText says where and why the rule is frozen.
func (r Rule) FreezeText() string {
	return fmt.Sprintf("%q is frozen on %s: %s", r.Name, plaintext.Count(r.Frozen, "node"), r.Problem)
}

// Survey is the state of a cluster under one policy.
type Survey struct {
	Policy *policy.Policy
	Nodes  int
	Total  Counts
	// LedgerProblems says of each node whose ledger cannot be used why that is.
	LedgerProblems []string

	rules map[string]*Rule
}

// New surveys the plans, which are keyed by node and are for the whole cluster.
func New(p *policy.Policy, plans map[string]*policy.Plan) *Survey {
	s := &Survey{Policy: p, Nodes: len(plans), rules: map[string]*Rule{}}
	for _, plan := range plans {
		for _, name := range distinct(append(rulesOf(plan.Evictions), plan.Evicted...)) {
			r := s.rule(name)
			r.Evicting++
			r.Limit = min(p.EvictionLimit(name, s.Nodes), s.Nodes)
		}
	}
	for node, plan := range plans {
		s.count(node, plan)
	}
	slices.Sort(s.LedgerProblems)
	return s
}

func (s *Survey) count(node string, plan *policy.Plan) {
	paced, held := s.Split(plan.Evictions)
	var frozen []string
	for _, problem := range plan.Problems {
		if problem.Rule == "" {
			s.LedgerProblems = append(s.LedgerProblems, "node "+node+": "+problem.Message)
			continue
		}
		frozen = append(frozen, problem.Rule)
		// The least is chosen so that the report does not change from one survey to the next.
		r, text := s.rule(problem.Rule), problem.Message+" (on "+node+")"
		r.Problem = min(cmp.Or(r.Problem, text), text)
	}
	tally := func(rules []string, field func(*Counts) *int) {
		for _, name := range rules {
			*field(&s.rule(name).Counts)++
		}
		if len(rules) > 0 {
			*field(&s.Total)++
		}
	}
	due := distinct(append(rulesOf(plan.Changes), rulesOf(paced)...))
	tally(plan.Matched, func(c *Counts) *int { return &c.Matched })
	tally(due, func(c *Counts) *int { return &c.Due })
	tally(distinct(rulesOf(held)), func(c *Counts) *int { return &c.Held })
	tally(plan.Released, func(c *Counts) *int { return &c.Released })
	tally(frozen, func(c *Counts) *int { return &c.Frozen })
	if plan.Write && len(due) == 0 { // Only its ledger is.
		s.Total.Due++
	}
}

func (s *Survey) rule(name string) *Rule {
	if s.rules[name] == nil {
		s.rules[name] = &Rule{Name: name}
	}
	return s.rules[name]
}

// Split divides a node's evictions into those that backfill will pace and those that are held.
func (s *Survey) Split(evictions []policy.Change) (paced, held []policy.Change) {
	for _, c := range evictions {
		if r := s.rules[c.Rule]; r != nil && r.Evicting > r.Limit {
			held = append(held, c)
		} else {
			paced = append(paced, c)
		}
	}
	return paced, held
}

// Uncounted reports whether no node was due the change's rule when the survey was made.
func (s *Survey) Uncounted(c policy.Change) bool {
	return s.rules[c.Rule] == nil || s.rules[c.Rule].Evicting == 0
}

// Rules returns the policy's rules in order, and then retired ones that still have work due.
func (s *Survey) Rules() []Rule {
	retired := maps.Clone(s.rules)
	var all []Rule
	for _, name := range s.Policy.Names() {
		all = append(all, *cmp.Or(s.rules[name], &Rule{Name: name}))
		delete(retired, name)
	}
	for _, name := range slices.Sorted(maps.Keys(retired)) {
		all = append(all, *retired[name])
	}
	return all
}

func rulesOf(changes []policy.Change) []string {
	var rules []string
	for _, c := range changes {
		rules = append(rules, c.Rule)
	}
	return rules
}

func distinct(items []string) []string {
	slices.Sort(items)
	return slices.Compact(items)
}

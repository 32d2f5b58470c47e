package planner

import (
	"cmp"
	"maps"
	"slices"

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
	// Waiting nodes wait for a for, a clearAfter or an until. Overdue ones wait or drain past a timeout.
	Waiting  int `json:"waiting"`
	Draining int `json:"draining"`
	Overdue  int `json:"overdue"`
}

// RuleCounts is the state of one rule or guard across a cluster.
type RuleCounts struct {
	Name string      `json:"name"`
	Kind policy.Kind `json:"kind,omitempty"`
	Counts
	// Evicting counts the running nodes that are due the rule's NoExecute or
	// that backfill gave it. The rule is held while that is more than Limit.
	Evicting int `json:"evicting,omitempty"`
	Limit    int `json:"maxEvictingNodes,omitempty"`
	// Tainting counts the nodes that have or are due its taints, if it has maxNodes. It is held while that is more than MaxNodes.
	Tainting int `json:"tainting,omitempty"`
	MaxNodes int `json:"maxNodes,omitempty"`
	// Late says what is overdue, on one of the nodes where something is.
	Late string `json:"late,omitempty"`
	// Problem is why the rule is frozen, on one of the nodes where it is.
	Problem string `json:"problem,omitempty"`
	// Retired is whether the policy no longer has the rule, which still has work due.
	Retired bool `json:"retired,omitempty"`
}

// Summary is the state of a cluster under one policy.
type Summary struct {
	Nodes int
	Total Counts
	// Rules is in policy order, and then has the gate and retired rules if they have work due.
	Rules []RuleCounts
	// LedgerProblems says of each node whose ledger cannot be used why that is.
	LedgerProblems []string
}

// Summary sums up.
func (t *Tally) Summary() Summary {
	s, rules := Summary{Nodes: len(t.nodes)}, ruleTable{}
	for _, p := range t.profiles {
		s.Total = t.add(s.Total, rules, p)
	}
	for rule, n := range t.evicting {
		if n > 0 {
			rules.row(rule).Evicting, rules.row(rule).Limit = n, min(EvictionLimit(t.policy, rule.Name, s.Nodes), s.Nodes)
		}
	}
	for rule, n := range t.tainting {
		if n > 0 {
			rules.row(rule).Tainting, rules.row(rule).MaxNodes = n, t.maxNodes(rule)
		}
	}
	// The first node is the example, so that a summary does not change from one time to the next.
	for _, node := range slices.Sorted(maps.Keys(t.problems)) {
		for _, f := range t.problems[node].frozen {
			if row := rules.row(f.clause); row.Problem == "" {
				row.Problem = f.cause + " (on " + node + ")"
			}
		}
		for _, w := range t.problems[node].overdue {
			row := rules.row(ruleNamed(w.Rule))
			row.Late = cmp.Or(row.Late, w.String()+" (on "+node+")")
		}
		if problem := t.problems[node].ledger; problem != "" {
			s.LedgerProblems = append(s.LedgerProblems, "node "+node+": "+problem)
		}
	}
	s.Rules = rules.inOrder(t.policy)
	return s
}

// add counts a profile's nodes for each of its rules, and returns the new total.
func (t *Tally) add(total Counts, rules ruleTable, p *profile) Counts {
	due := slices.Clone(p.lists[listChanging])
	var held []policy.Clause
	for _, list := range []int{listEvictionDue, listCappedDue} {
		for _, rule := range p.lists[list] {
			if t.Held(rule, list == listEvictionDue) {
				held = appendNew(held, rule)
			} else {
				due = appendNew(due, rule)
			}
		}
	}
	count := func(clauses []policy.Clause, field func(*Counts) *int) {
		for _, clause := range clauses {
			*field(&rules.row(clause).Counts) += p.nodes
		}
		if len(clauses) > 0 {
			*field(&total) += p.nodes
		}
	}
	count(p.lists[listMatched], func(c *Counts) *int { return &c.Matched })
	count(due, func(c *Counts) *int { return &c.Due })
	count(held, func(c *Counts) *int { return &c.Held })
	count(p.lists[listReleased], func(c *Counts) *int { return &c.Released })
	count(p.lists[listFrozen], func(c *Counts) *int { return &c.Frozen })
	count(p.lists[listWaiting], func(c *Counts) *int { return &c.Waiting })
	count(p.lists[listDraining], func(c *Counts) *int { return &c.Draining })
	count(p.lists[listOverdue], func(c *Counts) *int { return &c.Overdue })
	if p.write && len(due) == 0 { // Only its ledger is.
		total.Due += p.nodes
	}
	return total
}

type ruleTable map[policy.Clause]*RuleCounts

func (rules ruleTable) row(c policy.Clause) *RuleCounts {
	if c.Kind == policy.KindGuard {
		c.Kind = policy.KindRule // They share their names, and a ledger does not say which it means.
	}
	if rules[c] == nil {
		rules[c] = &RuleCounts{Name: c.Name, Kind: c.Kind, Retired: c.Kind.InPolicy()}
	}
	return rules[c]
}

func (rules ruleTable) inOrder(p *policy.Policy) (all []RuleCounts) {
	for _, h := range p.Headers() {
		row := rules.row(h.Clause)
		row.Kind, row.Retired = h.Clause.Kind, false
		all = append(all, *row)
	}
	current := len(all)
	for _, row := range rules {
		if row.Retired || !row.Kind.InPolicy() {
			all = append(all, *row)
		}
	}
	slices.SortFunc(all[current:], func(a, b RuleCounts) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind)) })
	return all
}

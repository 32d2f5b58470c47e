package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Counts holds how many nodes are in each state.
type Counts map[planner.State]int

// WithZeros returns a copy that has an entry for every state that scripts may read.
func (c Counts) WithZeros() Counts {
	all := Counts{planner.Matched: 0, planner.Overdue: 0, planner.Placed: 0, planner.Unavailable: 0, planner.Skipped: 0}
	for _, state := range planner.States {
		all[state] = 0
	}
	maps.Copy(all, c)
	return all
}

// Troubles are the states that need an admin.
var Troubles = []planner.State{planner.Held, planner.Overdue, planner.Frozen}

// RuleCounts is the state of one rule or guard across a cluster.
type RuleCounts struct {
	Name   string      `json:"name"`
	Kind   policy.Kind `json:"kind,omitempty"`
	Counts Counts      `json:",embed"`
	// Causes says why nodes are in a state, by the example of one. It has nothing for Due and Queued.
	Causes map[planner.State]string `json:"causes,omitempty"`
	PlaceCounts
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

// Causes returns, in the order of the rules, why their nodes are in some states.
func (s Summary) Causes(states ...planner.State) (all []string) {
	for _, r := range s.Rules {
		for _, state := range states {
			if cause := r.Causes[state]; cause != "" && !slices.Contains(all, cause) {
				all = append(all, cause)
			}
		}
	}
	return all
}

// Summary sums up.
func (t *Tally) Summary() Summary {
	s, rules := Summary{Nodes: len(t.nodes), Total: Counts{}}, ruleTable{}
	for _, p := range t.profiles {
		t.sum(p, rules, s.Total)
	}
	for _, rule := range t.policy.WithPlaces {
		if !rule.Warn {
			rules.row(rule.Clause).Places = t.places(rule)
		}
	}
	// The first node is the example, so that a summary does not change from one time to the next.
	for _, node := range slices.Sorted(maps.Keys(t.causes)) {
		for _, status := range t.causes[node] {
			if status.State == planner.Damaged {
				s.LedgerProblems = append(s.LedgerProblems, "node "+node+": "+status.Message)
			}
			if status.Rule.Name != "" {
				rules.row(status.Rule).takeExample(node, status)
			}
		}
	}
	s.Rules = rules.inOrder(t.policy)
	return s
}

func (r *RuleCounts) takeExample(node string, status planner.Status) {
	for _, state := range status.CountsAs() {
		if r.Causes[state] != "" {
			continue
		}
		where := node
		if more := r.Counts[state] - 1; more > 0 {
			where += fmt.Sprintf(" and %d more", more)
		}
		r.Causes = put(r.Causes, state, status.String()+" (on "+where+")")
	}
}

// sum adds a profile's nodes to each of its rules, and to the total.
// A node counts once, however many reasons it has to.
func (t *Tally) sum(p *profile, rules ruleTable, total Counts) {
	type cell struct {
		row   *RuleCounts
		state planner.State
	}
	cells, states := sets.New[cell](), sets.New[planner.State]()
	add := func(rule policy.Clause, state planner.State) {
		states.Insert(state)
		if rule.Name != "" {
			cells.Insert(cell{rules.row(rule), state})
		}
	}
	for _, c := range p.counts {
		add(c.Rule, c.As)
	}
	for _, q := range p.queues {
		status := t.statusOf(q)
		if status.State != "" {
			add(q.rule, status.State)
		}
		if status.State == planner.Held {
			row := rules.row(q.rule)
			row.Causes = put(row.Causes, planner.Held, max(row.Causes[planner.Held], status.String()))
		}
	}
	for c := range cells {
		c.row.Counts[c.state] += p.nodes
	}
	for state := range states {
		total[state] += p.nodes
	}
}

type ruleTable map[policy.Clause]*RuleCounts

func (rules ruleTable) row(c policy.Clause) *RuleCounts {
	if c.Kind == policy.KindGuard {
		c.Kind = policy.KindRule // They share their names, and a ledger does not say which it means.
	}
	if rules[c] == nil {
		rules[c] = &RuleCounts{Name: c.Name, Kind: c.Kind, Counts: Counts{}, Retired: c.Kind.InPolicy()}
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
	slices.SortFunc(all[current:], func(a, b RuleCounts) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return all
}

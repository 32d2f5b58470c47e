package planner

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/policy"
)

// Tally adds up the plans of all nodes, and so decides which rules are held. It is
// kept up to date a node at a time, at a cost that does not grow with the cluster.
// It is not safe for concurrent use.
type Tally struct {
	policy *policy.Policy
	// nodes that count for the same share a profile, so summing up goes over few.
	nodes    map[string]*profile
	profiles map[string]*profile
	// These count nodes, for the limits.
	evicting, tainting, inScope map[policy.Clause]int
	// problems holds the few nodes that have any.
	problems map[string]nodeProblems
}

// profile is what a node counts for.
type profile struct {
	key   string
	nodes int
	facts
}

type nodeProblems struct {
	frozen  []freeze
	overdue []Wait
	ledger  string
}

// NewTally returns a Tally of no nodes.
func NewTally(p *policy.Policy) *Tally {
	return &Tally{
		policy: p, nodes: map[string]*profile{}, profiles: map[string]*profile{},
		evicting: map[policy.Clause]int{}, tainting: map[policy.Clause]int{}, inScope: map[policy.Clause]int{},
		problems: map[string]nodeProblems{},
	}
}

// Set counts a node by its plan, which must be of the same policy and name no evictions.
func (t *Tally) Set(node string, plan Plan) {
	t.Delete(node)
	f := factsOfPlan(plan)
	problems := nodeProblems{frozen: plan.frozen, overdue: slices.DeleteFunc(slices.Clone(plan.Waits), func(w Wait) bool { return !w.Overdue })}
	if len(plan.Problems) > 0 && plan.Problems[0].Rule == "" {
		problems.ledger = plan.Problems[0].Message
	}
	if len(plan.Problems)+len(problems.overdue) > 0 {
		t.problems[node] = problems
	}

	key := f.key()
	if t.profiles[key] == nil {
		t.profiles[key] = &profile{key: key, facts: f}
	}
	t.nodes[node] = t.profiles[key]
	t.count(t.nodes[node], 1)
}

// Delete stops counting a node.
func (t *Tally) Delete(node string) {
	if p := t.nodes[node]; p != nil {
		t.count(p, -1)
		delete(t.nodes, node)
		delete(t.problems, node)
	}
}

func (t *Tally) count(p *profile, n int) {
	add := func(counts map[policy.Clause]int, list int) {
		for _, rule := range p.lists[list] {
			counts[rule] += n
		}
	}
	add(t.evicting, listEvicting)
	add(t.tainting, listTainting)
	add(t.inScope, listInScope)
	p.nodes += n
	if p.nodes == 0 {
		delete(t.profiles, p.key)
	}
}

// EvictionLimit is the most running nodes that a rule may give NoExecute in a
// cluster of the given size. A rule that has been retired has no limit.
func EvictionLimit(p *policy.Policy, name string, nodes int) int {
	rule := p.Rules.Named(name)
	if rule == nil {
		return math.MaxInt
	}
	// Parse has checked the value, so there is no error.
	limit, _ := intstr.GetScaledValueFromIntOrPercent(&rule.MaxEvicting, nodes, true)
	return limit
}

// maxNodes is the most nodes that may have the taints of a rule that has that field.
func (t *Tally) maxNodes(c policy.Clause) int {
	rule, nodes := t.policy.Rules.Named(c.Name), len(t.nodes)
	if rule.When != nil || rule.Source != nil {
		nodes = t.inScope[c]
	}
	limit, _ := intstr.GetScaledValueFromIntOrPercent(rule.MaxNodes, nodes, true) // Parse has checked the value.
	return limit
}

// Held reports whether a rule has more nodes than it may. Its maxEvictingNodes counts only for what leads to evictions.
func (t *Tally) Held(rule policy.Clause, evictions bool) bool {
	if t.tainting[rule] > 0 && t.tainting[rule] > t.maxNodes(rule) {
		return true
	}
	return evictions && t.evicting[rule] > EvictionLimit(t.policy, rule.Name, len(t.nodes))
}

// Split divides the Paced or Capped of a node's plan into the edits that backfill will make, and those that are held.
func (t *Tally) Split(edits []Edit) (free, held []Edit) {
	for _, e := range edits {
		if t.Held(e.By, e.leadsToEviction()) {
			held = append(held, e)
		} else {
			free = append(free, e)
		}
	}
	return free, held
}

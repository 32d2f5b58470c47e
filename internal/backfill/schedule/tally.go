package schedule

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Tally adds up the plans of all nodes, and so gives the limiters their counts. It is
// kept up to date a node at a time, at a cost that does not grow with the cluster.
// It is not safe for concurrent use.
type Tally struct {
	// others counts the nodes of the cluster that it is not given.
	others int
	policy *policy.Policy
	counts map[planner.Count]int
	// Nodes that count for the same share a profile, so summing up goes over few.
	nodes    map[string]*profile
	profiles map[string]*profile
	// causes holds the statuses of the few nodes that have any but Due.
	causes map[string][]planner.Status
	// recounted names the rules whose nodes have been counted anew since the scheduler last looked.
	recounted sets.Set[string]
}

// profile is what a node counts for.
type profile struct {
	counts []planner.Count
	queues []queue

	key   string
	nodes int
}

// NewTally returns a Tally of no nodes.
func NewTally(p *policy.Policy) *Tally {
	return &Tally{
		policy: p, counts: map[planner.Count]int{}, recounted: sets.New[string](),
		nodes: map[string]*profile{}, profiles: map[string]*profile{}, causes: map[string][]planner.Status{},
	}
}

// Set counts a node by its plan, which must be of the same policy and have no permit.
func (t *Tally) Set(node string, plan planner.Plan) {
	t.Delete(node)
	for _, s := range plan.Statuses {
		if s.State != planner.Due {
			t.causes[node] = append(t.causes[node], s)
		}
	}
	p := profileOf(plan)
	p = cmp.Or(t.profiles[p.key], p)
	t.profiles[p.key], t.nodes[node] = p, p
	t.add(p, 1)
}

func (t *Tally) size() int { return len(t.nodes) + t.others }

func (t *Tally) count(rule policy.Clause, as planner.State) int {
	return t.counts[planner.Count{Rule: rule, As: as}]
}

// Delete stops counting a node.
func (t *Tally) Delete(node string) {
	if p := t.nodes[node]; p != nil {
		t.add(p, -1)
		delete(t.nodes, node)
		delete(t.causes, node)
	}
}

func (t *Tally) add(p *profile, n int) {
	for _, c := range p.counts {
		t.counts[c] += n
		t.recounted.Insert(c.Rule.Name)
	}
	for _, q := range p.queues {
		t.recounted.Insert(q.rule.Name)
	}
	p.nodes += n
	if p.nodes == 0 {
		delete(t.profiles, p.key)
	}
}

func profileOf(plan planner.Plan) *profile {
	p := &profile{counts: slices.Clip(plan.Counts)}
	for _, s := range plan.Statuses {
		for _, as := range s.CountsAs() {
			if c := (planner.Count{Rule: s.Rule, As: as}); !slices.Contains(p.counts, c) {
				p.counts = append(p.counts, c)
			}
		}
	}
	// The key is the same for equal profiles. No name holds a control character.
	key := make([]byte, 0, 128)
	for _, c := range p.counts {
		key = append(append(append(append(key, 0), c.As...), c.Rule.Kind...), c.Rule.Name...)
	}
	for _, n := range plan.Needs {
		q := queueOf(n)
		p.queues = append(p.queues, q)
		key = fmt.Appendf(key, "\n%s %s %d %t %t %t",
			q.rule.Name, string(q.kind), int(q.turn), q.evicts, q.returns, q.unavailable)
	}
	p.key = string(key)
	return p
}

package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Tally adds up the plans of all nodes, and so decides which rules are held. It is
// kept up to date a node at a time, at a cost that does not grow with the cluster.
// It is not safe for concurrent use.
type Tally struct {
	// others counts the nodes of the cluster that it is not given.
	others int
	policy *policy.Policy
	counts map[count]int
	// Nodes that count for the same share a profile, so summing up goes over few.
	nodes    map[string]*profile
	profiles map[string]*profile
	// troubles holds the few nodes that have any.
	troubles map[string]trouble
}

// role is a way in which a node counts for a rule.
type role byte

const (
	inScope role = iota
	matched
	// changing means that the next touch changes the node for the rule.
	changing
	// evicting means that the node is due the rule's NoExecute, or that backfill has given it.
	evicting
	tainting
	released
	frozen
	waiting
	draining
	overdue
	queued
	hasPlace
	drained
)

type count struct {
	rule policy.Clause
	as   role
}

// profile is what a node counts for.
type profile struct {
	write  bool
	counts []count
	queues []queue
	// awaited holds the queues that it joins once it has a place.
	awaited []queue

	key   string
	nodes int
}

type trouble struct {
	problems []planner.Problem
	overdue  []planner.Wait
}

// NewTally returns a Tally of no nodes.
func NewTally(p *policy.Policy) *Tally {
	return &Tally{policy: p, counts: map[count]int{}, nodes: map[string]*profile{}, profiles: map[string]*profile{}, troubles: map[string]trouble{}}
}

// Set counts a node by its plan, which must be of the same policy and grant nothing.
func (t *Tally) Set(node string, plan planner.Plan) {
	t.Delete(node)
	late := slices.DeleteFunc(slices.Clone(plan.Waits), func(w planner.Wait) bool { return !w.Overdue })
	if len(plan.Problems)+len(late) > 0 {
		t.troubles[node] = trouble{plan.Problems, late}
	}
	p := profileOf(plan)
	p = cmp.Or(t.profiles[p.key], p)
	t.profiles[p.key], t.nodes[node] = p, p
	t.add(p, 1)
}

// Delete stops counting a node.
func (t *Tally) Delete(node string) {
	if p := t.nodes[node]; p != nil {
		t.add(p, -1)
		delete(t.nodes, node)
		delete(t.troubles, node)
	}
}

func (t *Tally) add(p *profile, n int) {
	for _, c := range p.counts {
		t.counts[c] += n
	}
	p.nodes += n
	if p.nodes == 0 {
		delete(t.profiles, p.key)
	}
}

func profileOf(plan planner.Plan) *profile {
	p := &profile{write: plan.Write}
	// The key is the same for equal profiles. No name holds a control character.
	key := strconv.AppendBool(make([]byte, 0, 128), plan.Write)
	add := func(as role, rules ...policy.Clause) {
		for _, rule := range rules {
			if !slices.Contains(p.counts, count{rule, as}) {
				p.counts = append(p.counts, count{rule, as})
				key = append(append(append(key, byte(as)), rule.Kind...), rule.Name...)
			}
		}
	}
	add(inScope, plan.InScope...)
	add(matched, plan.Matched...)
	add(evicting, plan.Evicted...)
	add(tainting, plan.Tainting...)
	add(released, plan.Released...)
	for _, c := range plan.Changes {
		add(changing, c.By)
	}
	for _, c := range plan.Limited {
		if leadsToEviction(c) {
			add(evicting, c.By)
		}
		p.queues = append(p.queues, queueOf(c))
	}
	add(hasPlace, plan.Places...)
	for _, c := range plan.Queued {
		add(queued, c.By)
		if leadsToEviction(c) {
			add(evicting, c.By)
		}
		p.awaited = append(p.awaited, queueOf(c))
	}
	for _, problem := range plan.Problems {
		if problem.Rule != "" {
			add(frozen, problem.By)
		}
	}
	for _, w := range plan.Waits {
		add(map[string]role{"waiting": waiting, "draining": draining, "drained": drained}[w.State()], w.By())
		if w.Overdue {
			add(overdue, w.By())
		}
	}
	for _, q := range p.queues {
		key = fmt.Appendf(key, "\n%v", q)
	}
	for _, q := range p.awaited {
		key = fmt.Appendf(key, "\r%v", q)
	}
	p.key = string(key)
	return p
}

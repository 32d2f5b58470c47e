package planner

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

// facts is what one node counts for in a Tally.
type facts struct {
	write bool
	lists [listCount][]policy.Clause
}

// The lists of clauses that a node counts for.
const (
	listMatched = iota
	listChanging
	// listEvictionDue is for a due NoExecute or fence, and listCappedDue for any other limited taint.
	listEvictionDue
	listCappedDue
	// listEvicting also has the rules whose NoExecute backfill has given.
	listEvicting
	listTainting
	listInScope
	listReleased
	listFrozen
	listWaiting
	listDraining
	listOverdue
	listCount
)

func factsOfPlan(plan Plan) facts {
	f := facts{write: plan.Write}
	add := func(list int, c policy.Clause) { f.lists[list] = appendNew(f.lists[list], c) }
	f.lists[listMatched], f.lists[listReleased], f.lists[listTainting], f.lists[listInScope] = plan.matched, plan.released, plan.tainting, plan.inScope
	for _, e := range plan.Edits {
		add(listChanging, e.By)
	}
	for _, e := range slices.Concat(plan.Paced, plan.Capped) {
		if e.leadsToEviction() {
			add(listEvictionDue, e.By)
			add(listEvicting, e.By)
		} else {
			add(listCappedDue, e.By)
		}
	}
	for _, name := range plan.Evicted {
		add(listEvicting, ruleNamed(name))
	}
	for _, one := range plan.frozen {
		add(listFrozen, one.clause)
	}
	for _, w := range plan.Waits {
		add(map[bool]int{false: listWaiting, true: listDraining}[w.Phase == Draining], ruleNamed(w.Rule))
		if w.Overdue {
			add(listOverdue, ruleNamed(w.Rule))
		}
	}
	return f
}

// key is the same for equal facts. No name holds a control character.
func (f facts) key() string {
	key := strconv.AppendBool(make([]byte, 0, 128), f.write)
	for _, list := range f.lists {
		key = append(key, '\n')
		for _, c := range list {
			key = append(append(append(key, c.Kind...), c.Name...), '\t')
		}
	}
	return string(key)
}

func (e Edit) leadsToEviction() bool {
	return e.Drains || e.Taint.Effect == corev1.TaintEffectNoExecute
}

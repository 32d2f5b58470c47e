package planner

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Cleanup is what is to be done to a node once taintkeeper is gone.
type Cleanup struct {
	Changes []Change
	// Taints is the node's taints after the changes.
	Taints []corev1.Taint
	// Stranded describes what stays on the node, although only taintkeeper would have ended it.
	Stranded []string
}

// Uninstall takes the pending taint off a node. With undo it also takes off what rules added, and the
// taints that were waiting for a timer or an until. What was there before a rule stays, adopted or not.
// last is the policy that was in force, which tells the taints of an until that a kubelet brought.
func Uninstall(last *policy.Policy, world World, node *corev1.Node, undo bool) (Cleanup, error) {
	l, pool := ledger.Read(node), poolClaimOn(node, world.Pools)
	switch {
	case undo && l.Problem != nil:
		return Cleanup{}, l.Problem
	case undo && pool.unknown:
		return Cleanup{}, errors.New("its Karpenter NodePool cannot be read")
	}
	var c Cleanup
	next, did := startMoves(state{marks: marksOf(node)}, nil)
	set := func(m mark, v Value, by policy.Clause) {
		next.marks, did.changedBy = next.marks.With(m, v), put(did.changedBy, m, by)
	}
	for m, e := range l.Entries {
		claimed := taint.Claimant(node.Annotations, m) != "" || taint.Index(pool.Taints, m) >= 0
		switch {
		case !undo || !e.Ours() || e.HasRelease():
		case e.Origin != ledger.Added:
			set(m, Valued(e.Previous), ruleNamed(e.Rule))
		case !e.Once && !claimed:
			set(m, Value{}, ruleNamed(e.Rule))
		}
	}
	for _, m := range sortedMarks(l.Absent) {
		// With no backfill, nothing would pace a NoExecute.
		if a := l.Absent[m]; undo && !a.Adopted && !next.marks.Get(m).Present &&
			m.Effect != corev1.TaintEffectNoExecute {
			set(m, Valued(a.Value), ruleNamed(a.Rule))
		}
	}
	passing, unexplained := passingTaints(last, node, l)
	for _, m := range sortedMarks(passing) {
		if undo {
			set(m, Value{}, passing[m])
		} else {
			c.Stranded = append(c.Stranded, "taint "+MarkText(m, next.marks.Get(m).Text))
		}
	}
	for _, rule := range unexplained {
		c.Stranded = append(c.Stranded, fmt.Sprintf("the taints that %s was waiting to take off", ruleNamed(rule)))
	}
	c.Changes = did.changes(state{marks: marksOf(node)}, marksOf(node), next.marks)
	c.Taints = next.marks.Taints
	return c, nil
}

// passingTaints returns the taints that a timer or an until was to take off,
// and the waiting rules whose taints are not known.
func passingTaints(
	last *policy.Policy, node *corev1.Node, l ledger.Ledger,
) (passing map[mark]policy.Clause, unexplained []string) {
	awaiting := sets.New[string]()
	for _, p := range l.Rules {
		if p.Phase == string(Waiting) {
			awaiting.Insert(p.Rule)
		}
	}
	explained := sets.New[string]()
	for _, rule := range last.Rules.All {
		if rule.EndedBy == "" || rule.Warn {
			continue
		}
		for _, w := range rule.Wants {
			if w.Once && awaiting.Has(rule.Clause.Name) && marksOf(node).Get(w.Mark).Present {
				passing = put(passing, w.Mark, rule.Clause)
			}
			if w.Once {
				explained.Insert(rule.Clause.Name)
			}
		}
	}
	for m, e := range l.Entries {
		if e.Timer.Ends() {
			passing = put(passing, m, timer)
		} else if e.GoesWithRule {
			passing = put(passing, m, ruleNamed(e.Rule))
			explained.Insert(e.Rule)
		}
	}
	return passing, sets.List(awaiting.Difference(explained))
}

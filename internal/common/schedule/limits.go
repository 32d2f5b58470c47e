package schedule

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// limit caps how many nodes a rule may concern. While a rule is over one, the changes that it covers are held.
type limit struct {
	// counted says which nodes count against it.
	counted role
	// most returns the limit, given the nodes of the cluster and those that the rule's labels and names select.
	most   func(rule *policy.Rule, nodes, inScope int) int
	covers func(planner.Change) bool
}

var (
	maxEvictingNodes = limit{
		counted: evicting,
		most:    func(rule *policy.Rule, nodes, _ int) int { return scaled(&rule.MaxEvicting, nodes) },
		covers:  leadsToEviction,
	}
	maxNodes = limit{
		counted: tainting,
		most: func(rule *policy.Rule, nodes, inScope int) int {
			if rule.When != nil || rule.Source != nil {
				return max(scaled(rule.MaxNodes, inScope), rule.MinNodes)
			}
			return scaled(rule.MaxNodes, nodes)
		},
		covers: func(planner.Change) bool { return true },
	}
	limits = []limit{maxEvictingNodes, maxNodes}
)

// scaled rounds a percentage up. No value means no limit.
func scaled(value *intstr.IntOrString, total int) int {
	if value == nil {
		return math.MaxInt
	}
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, total, true) // Parse has checked the value.
	return n
}

func leadsToEviction(c planner.Change) bool { return c.Drains || NeedsTurn(c) }

// NeedsTurn reports whether running nodes get a limited change one at a time, an eviction interval apart.
func NeedsTurn(c planner.Change) bool { return c.Taint.Effect == corev1.TaintEffectNoExecute }

// queue stands for the limited changes of one rule that are held and let through together.
type queue struct {
	rule policy.Clause
	// limits has a bit for each that covers them.
	limits uint8
	turns  bool
}

func queueOf(c planner.Change) queue {
	q := queue{rule: c.By, turns: NeedsTurn(c)}
	for i, l := range limits {
		if l.covers(c) && !c.Returns {
			q.limits |= 1 << i
		}
	}
	return q
}

// most returns what a limit comes to for a rule. One that has been retired has no limit.
func (t *Tally) most(l limit, rule policy.Clause) int {
	r := t.policy.Rules.Named(rule.Name)
	if r == nil {
		return math.MaxInt
	}
	return l.most(r, len(t.nodes)+t.others, t.counts[count{rule, inScope}])
}

func (t *Tally) holds(q queue) bool {
	for i, l := range limits {
		covered := q.limits&(1<<i) != 0
		if covered && t.counts[count{q.rule, l.counted}] > t.most(l, q.rule) {
			return true
		}
	}
	return false
}

// Split divides the Limited of a node's plan into the changes that backfill will make, and those that are held.
func (t *Tally) Split(limited []planner.Change) (free, held []planner.Change) {
	for _, c := range limited {
		if t.holds(queueOf(c)) {
			held = append(held, c)
		} else {
			free = append(free, c)
		}
	}
	// A taint that one rule may give is not held, although another rule is.
	held = slices.DeleteFunc(held, func(c planner.Change) bool {
		return slices.ContainsFunc(free, func(other planner.Change) bool { return other.Taint == c.Taint })
	})
	return free, held
}

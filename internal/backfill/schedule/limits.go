package schedule

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// queue stands for the needs of one rule that are kept back and let through together. It has all that limiters go by.
type queue struct {
	rule                         policy.Clause
	kind                         planner.PermitKind
	turn                         Turn
	evicts, returns, unavailable bool
}

func queueOf(n planner.Need) queue {
	return queue{n.By, n.Kind, turnFor(n), n.Evicts, n.Returns, n.Unavailable}
}

// limiter keeps back the permits that it covers while they would take a count of nodes past a rule's limit.
type limiter struct {
	covers func(queue) bool
	// counted says which nodes count. adds is 1 if a node counts only once it has the permit.
	counted planner.State
	adds    int
	most    func(*Tally, *policy.Rule) int
	// holds is a format for the count and the limit, if the limiter holds a rule. Otherwise its nodes are queued.
	holds string
}

var (
	maxEvictingNodes = limiter{
		covers:  func(q queue) bool { return q.evicts && !q.returns },
		counted: planner.Evicting, holds: "is held: it would give NoExecute to %s, more than its maxEvictingNodes (%d)",
		most: func(t *Tally, rule *policy.Rule) int { return scaled(rule.MaxEvicting, t.size(), true) },
	}
	maxNodes = limiter{
		covers:  func(q queue) bool { return q.kind != planner.CallDrained && !q.returns },
		counted: planner.Tainting, holds: "is held: it would taint %s, more than its maxNodes (%d)",
		most: func(t *Tally, rule *policy.Rule) int {
			if rule.Selection.Conditional() {
				return max(scaled(rule.MaxNodes, t.count(rule.Clause, planner.InScope), true), rule.MinNodes)
			}
			return scaled(rule.MaxNodes, t.size(), true)
		},
	}
	// The first that keeps a permit back says what the node is.
	limiters = []limiter{maxEvictingNodes, maxNodes, placed, unavailable}
)

// scaled takes no value for no limit.
func scaled(value *intstr.IntOrString, total int, roundUp bool) int {
	if value == nil {
		return math.MaxInt
	}
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, total, roundUp) // Parse has checked the value.
	return n
}

// most returns what a limit comes to for a rule. One that has been retired has no limit.
func (t *Tally) most(l limiter, rule policy.Clause) int {
	if r := t.policy.Rules.Named(rule.Name); r != nil {
		return l.most(t, r)
	}
	return math.MaxInt
}

// blocker returns the limiter that keeps the queue's permits back, or nil if all admit them.
func (t *Tally) blocker(q queue) *limiter {
	for i, l := range limiters {
		if l.covers(q) && t.count(q.rule, l.counted)+l.adds > t.most(l, q.rule) {
			return &limiters[i]
		}
	}
	return nil
}

// statusOf says what becomes of the nodes in a queue. Its State is empty if that is nothing that people need to see.
func (t *Tally) statusOf(q queue) planner.Status {
	s := planner.Status{Rule: q.rule}
	switch l := t.blocker(q); {
	case l != nil && l.holds != "":
		s.State, s.Message = planner.Held, fmt.Sprintf(l.holds,
			plaintext.Count(t.count(q.rule, l.counted), "node"), t.most(*l, q.rule))
	case q.kind == planner.Place:
		s.State, s.Message = planner.Queued, noPlace
	case q.kind == planner.Give:
		s.State = planner.Due
	}
	return s
}

// Admits reports whether no limit keeps a permit back.
func (s *Scheduler) Admits(n planner.Need) bool { return s.tally.blocker(queueOf(n)) == nil }

// Statuses returns all of a plan's, with those that come of its needs. Every node must have been planned.
func (s *Scheduler) Statuses(own []planner.Status, needs []planner.Need) []planner.Status {
	own = slices.Clip(own)
	for _, n := range needs {
		status, due := s.tally.statusOf(queueOf(n)), n.Status(planner.Due, "will")
		status.Taint, status.Message = due.Taint, cmp.Or(status.Message, due.Message)
		isStepOnTheWay := n.Drains && !n.IsNoExecute()
		if status.State != "" && !isStepOnTheWay {
			own = append(own, status)
		}
	}
	return own
}

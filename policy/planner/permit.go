package planner

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// The planner sees one node. Where a rule's next step depends on other nodes or on pods, the node's plan lists a Need,
// and says how the node counts. The scheduler answers a Need with a Permit, which a touch carries.

// PermitKind is what a permit lets a rule do.
type PermitKind string

// The kinds of permit. A [Need] asks for one of the first three, and the scheduler may add the others to its answer.
const (
	// Give adds a limited taint, or gives it a new value.
	Give PermitKind = "give"
	// Place gives the node one of the rule's places, and with it every taint of the rule but NoExecute.
	Place PermitKind = "place"
	// CallDrained says that the pods which had to leave a node that has a place have left.
	CallDrained PermitKind = "drained"

	// Drain closes the node with NoSchedule and starts a drain, before a NoExecute.
	Drain PermitKind = "drain"
	// KeepClosed keeps that NoSchedule on once the drain is over.
	KeepClosed PermitKind = "keepClosed"
	// NamePods records what keeps pods from leaving a node, or which pods stay on a node that is called drained.
	NamePods PermitKind = "namePods"
)

// Permit lets one rule take one step on a node.
type Permit struct {
	Kind PermitKind `json:"kind"`
	Rule string     `json:"rule"`
	// Taint is KEY:EFFECT. For a drain it is the NoExecute.
	Taint string `json:"taint"`
	// Pods is for NamePods.
	Pods string `json:"pods,omitempty"`
}

// allows reports whether the permit lets a stake set a limited taint. The stake is nil for a taint that is given back.
func (p Permit) allows(m mark, c *Stake) bool {
	if c != nil && c.Rule.Clause.Name != p.Rule {
		return false
	}
	switch p.Kind {
	case Give:
		return p.Taint == m.String()
	case Drain:
		return policy.DrainTaintOf(taint.IDOf(taint.Split(p.Taint))) == m
	case Place:
		return c != nil && m.Effect != corev1.TaintEffectNoExecute
	default:
		return false
	}
}

// Need is a permit that a node waits for, with all that a limiter has to know of it.
type Need struct {
	Kind PermitKind
	// Change is the taint that the permit is about, and its rule.
	Change
	// Evicts is whether the permit leads to a NoExecute.
	Evicts bool
	// Returns marks a taint whose release has run out, or an old value that is given back. No limit holds either.
	Returns bool
	// Yields marks a NoExecute that comes with no drain. It waits while it would evict a pod past a budget.
	Yields bool
	// Unavailable is whether the node counts against the rule's places even without one.
	Unavailable bool

	// Open is whether the node has yet to be closed for its drain.
	Open bool
	// DrainSince is when that drain began, if it has. Past its timeout the drain is Overdue or Forced.
	DrainSince      time.Time
	Overdue, Forced bool
	// Pods is what NamePods last recorded.
	Pods string
	// Others holds, for CallDrained, the rule's further NoExecute taints.
	Others []corev1.Taint
}

// Evicting returns the NoExecute taints whose pods the need is about.
func (n Need) Evicting() []corev1.Taint { return append([]corev1.Taint{n.Taint}, n.Others...) }

// Permit returns a permit of a kind, for the need's rule and taint.
func (n Need) Permit(kind PermitKind) Permit {
	return Permit{Kind: kind, Rule: n.By.Name, Taint: taint.IDOf(n.Taint).String()}
}

// needsOf lists what the behaviors ask for, and each limited taint that is due and is not withheld.
func needsOf(o *outcome) []Need {
	v := o.after
	all := slices.Clone(v.steps.Needs)
	for i, n := range all {
		all[i].Unavailable = slices.Contains(v.steps.counts, Count{n.By, Unavailable})
	}
	for _, n := range o.moved.waiting {
		if !slices.Contains(v.steps.withheld, withheld{taint.IDOf(n.Taint), n.By}) {
			all = append(all, withDrain(n, o))
		}
	}
	return all
}

// withDrain fills in whether a taint that waits for backfill leads to evictions, and how far its drain has come.
func withDrain(n Need, o *outcome) Need {
	m := taint.IDOf(n.Taint)
	s := o.after.Demands[m].GivenBy(n.By)
	n.Drains = s != nil && (s.Interim || s.Rule.Drains(m))
	n.Evicts = n.Drains || n.IsNoExecute()
	if !n.Drains {
		return n
	}
	// The NoSchedule and the NoExecute come back from a release together.
	n.Returns = slices.ContainsFunc(o.moved.waiting, func(other Need) bool {
		return other.Returns && other.By == n.By && other.Taint.Key == m.Key
	})
	if s.Interim {
		return n
	}
	for _, w := range o.after.steps.waits {
		if w.Evicts && w.Rule == n.By {
			n.DrainSince, n.Overdue, n.Forced, n.Pods = w.Since, w.Overdue, w.Forced, w.Cause
		}
	}
	closing := policy.DrainTaintOf(m)
	mustClose := !n.DrainSince.IsZero() || o.after.Demands[closing].GivenBy(n.By) != nil
	n.Open = mustClose && !o.before.marks.Get(closing).Present
	return n
}

// Changes returns the change that each need leads to, where that is still to be made.
func Changes(needs []Need) (all []Change) {
	for _, n := range needs {
		if n.Kind != CallDrained {
			all = append(all, n.Change)
		}
	}
	return all
}

// The states that only counts have.
const (
	// InScope means that the rule has maxNodes, and its labels and names select the node.
	InScope State = "inScope"
	// Matched means that the rule or guard selects the node.
	Matched State = "matched"
	// Evicting means that the node is due the rule's NoExecute, or has got it from backfill.
	Evicting State = "evicting"
	// Tainting means that the rule has maxNodes, and that the node has or is due its taints.
	Tainting State = "tainting"
	// Placed means that the node has one of the rule's places.
	Placed State = "inProgress"
	// Unavailable means that the node has a place, or is selected and not available.
	Unavailable State = "unavailable"
	// Skipped means that the node has been released from a rule that has places, and has no place.
	Skipped State = "skipped"
)

// Count is one state of a node, for one rule.
type Count struct {
	Rule policy.Clause
	As   State
}

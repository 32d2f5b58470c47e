package policy

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Terms is what a rule's behaviors say of it with no node at hand. The gate, the birth policy
// and the scheduler go by these, and know no behavior. The zero value is a rule that has none.
type Terms struct {
	// Varies is whether a behavior may start or end the rule on a node whose labels stay the same.
	Varies bool
	// Late is whether no node is born with the rule's marks.
	Late bool
	// EndedBy names the field, if any, that takes the rule's taints off a node. They are then given only
	// to new nodes, unless the rule GivesAgain, and they go with the rule.
	EndedBy    string
	GivesAgain bool
	// Absent holds the taints that the rule keeps off. It is nil unless the rule has the field.
	Absent []taint.Pattern
	// Drain is nil unless the rule's NoExecute keeps to disruption budgets.
	Drain *Drain

	// Places is nil, or how many nodes may have the rule's taints at a time. The others queue, new ones too.
	Places *intstr.IntOrString
	// The rule is held past MaxNodes, which comes to at least MinNodes, or past MaxEvicting. Nil is no limit.
	MaxNodes, MaxEvicting *intstr.IntOrString
	MinNodes              int

	// Timed must be set for a field that keeps a record in a ledger. It gives the rule the Fingerprint
	// that keys the record. A drain that the author did not write has its Fingerprint without this.
	Timed bool
	// Reads is what the behaviors read of a node, with their Whens. Needs is what they ask of the cluster.
	Reads when.Reads
	Whens []NamedWhen
	Needs Needs
	// Rights holds the chart values without which the rule cannot work.
	Rights []Right
	// Warnings describes what is valid, but probably not meant.
	Warnings []string
}

// NamedWhen is a condition, and the path of its field.
type NamedWhen struct {
	Field string
	*when.Condition
}

// Right is a chart value, and the use of a field that needs it.
type Right struct{ Use, Value string }

// The chart values that a rule can need.
const (
	RightToAwait    = "rbac.until"
	RightToDrain    = "rbac.drain"
	RightToRestrict = "tolerationPolicy.enabled"
)

// Drain has a node's pods evicted within their budgets before the node gets NoExecute.
type Drain struct {
	Timeout        time.Duration
	EvictOnTimeout bool
	// Explicit is whether the rule asks for a drain. Without EveryNode, a node is drained only if a pod has a budget.
	Explicit, EveryNode bool
}

// AnyTaint stands for a taint of any key, in a question such as [Rule.Supplies].
var AnyTaint = Mark{Effect: corev1.TaintEffectNoSchedule}

// MayWant reports whether one of the rule's taints passes a test, or its source may supply one that does.
func (r *Rule) MayWant(test func(Want) bool) bool {
	return r.Supplies(AnyTaint) || slices.ContainsFunc(r.Wants, func(w Want) bool {
		return !IsLabel(w.Mark) && test(w)
	})
}

// KeepsTaints reports whether the rule may give running nodes a taint, and keep it on.
func (r *Rule) KeepsTaints() bool {
	return r.EndedBy == "" && r.MayWant(func(w Want) bool { return !w.Once })
}

// Evicts reports whether the rule may give running nodes a NoExecute.
func (r *Rule) Evicts() bool {
	return r.MayWant(func(w Want) bool { return w.Mark.Effect == corev1.TaintEffectNoExecute && !w.Once })
}

// KeepsOff reports whether the rule keeps a taint off its nodes.
func (r *Rule) KeepsOff(m Mark) bool { return !IsLabel(m) && covers(r.Absent, taint.Pattern(m)) }

// Adapt returns what the rule makes of wants. A taint that a field ends is given only once.
func (r *Rule) Adapt(wants []Want) []Want {
	if r.EndedBy == "" {
		return wants
	}
	wants = slices.Clone(wants)
	for i, w := range wants {
		wants[i].Once = !IsLabel(w.Mark)
	}
	return wants
}

// WantsOn returns what the rule wants on a node: its own marks, then those of its source.
func (r *Rule) WantsOn(v Verdict) []Want { return append(slices.Clip(r.Wants), v.Sourced...) }

// KeptOn returns the taints that the rule keeps on a node that it applies to.
func (r *Rule) KeptOn(v Verdict) []Want {
	return slices.DeleteFunc(slices.Clone(r.WantsOn(v)), func(w Want) bool { return w.Once || IsLabel(w.Mark) })
}

// Manages reports whether the rule keeps a taint on a node, or closes the node with it for a drain.
func (r *Rule) Manages(v Verdict, m Mark) bool {
	_, kept := Find(r.KeptOn(v), m)
	return kept || r.MayGiveInterim(m)
}

// DrainTaintOf returns the taint that keeps new pods off a node while it is drained for a NoExecute taint.
func DrainTaintOf(m Mark) Mark { return Mark{Key: m.Key, Effect: corev1.TaintEffectNoSchedule} }

// Drains reports whether the rule keeps to disruption budgets in giving the mark.
// By default out-of-service does not, since it says that the node is gone.
func (r *Rule) Drains(m Mark) bool {
	if r.Drain == nil || m.Effect != corev1.TaintEffectNoExecute {
		return false
	}
	return r.Drain.Explicit || m.Key != corev1.TaintNodeOutOfService
}

// MayGiveInterim reports whether the rule may set the mark as an interim taint, while it drains a node.
func (r *Rule) MayGiveInterim(m Mark) bool {
	evicting := Mark{Key: m.Key, Effect: corev1.TaintEffectNoExecute}
	if m.Effect != corev1.TaintEffectNoSchedule || !r.Drains(evicting) {
		return false
	}
	_, declares := r.Declares(evicting)
	return declares || r.Supplies(m)
}

// Closes reports whether a taint with this effect keeps pods off a node.
func Closes(effect corev1.TaintEffect) bool {
	return effect == corev1.TaintEffectNoSchedule || effect == corev1.TaintEffectNoExecute
}

// Conditional reports whether it takes more than a node's labels and name for the rule to apply.
func (r *Rule) Conditional() bool { return r.Varies || r.Selection.Conditional() }

// ActsAtBirth reports whether the rule can change a node as the node registers.
func (r *Rule) ActsAtBirth() bool { return !r.Warn && !r.Late }

// Queues reports whether even a new node has to wait for a place before it gets the mark.
func (r *Rule) Queues(w Want) bool { return r.Places != nil && !w.Once }

// Closing reports whether the gate keeps the rule's new nodes closed until they have their taints.
func (r *Rule) Closing() bool {
	if !r.ActsAtBirth() || !r.MayWant(func(w Want) bool { return Closes(w.Mark.Effect) && !r.Queues(w) }) {
		return false
	}
	return r.Protected || !r.Conditional()
}

// Lifetime is how long a rule keeps a taint on a node that it selects.
type Lifetime string

// The lifetimes. The last two have the names that the cluster autoscaler gives such taints.
const (
	// Lasting is for as long as the node keeps its labels.
	Lasting Lifetime = "lasting"
	// AtStartup is from initialization until something takes the taint off.
	AtStartup Lifetime = "startup"
	// Conditional is while a when on the node's status holds, a source names the node, or the node has a place.
	Conditional Lifetime = "status"
)

// Lifetime returns that of one of the rule's taints.
func (r *Rule) Lifetime(w Want) Lifetime {
	switch {
	case w.Once:
		return AtStartup
	case r.FollowsCondition(), r.Places != nil:
		return Conditional
	default:
		return Lasting
	}
}

// FollowsCondition reports whether the rule may start or stop applying to a node whose labels stay the same.
func (r *Rule) FollowsCondition() bool {
	changing := []string{"status", "spec.taints", "spec.unschedulable"}
	readsWhatChanges := r.When != nil && slices.ContainsFunc(changing, r.When.Reads.Has)
	return r.Source != nil || r.Varies || readsWhatChanges
}

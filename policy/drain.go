package policy

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

var drainFields = []string{"timeout", "onTimeout"}

// Drain has a node's pods evicted within their budgets before it gets NoExecute.
type Drain struct {
	Timeout        time.Duration
	EvictOnTimeout bool
	// Explicit is whether the rule asks for it.
	Explicit bool
}

const defaultDrainTimeout = 30 * time.Minute

// DrainTaintOf returns the taint that keeps new pods off a node while it is drained for a NoExecute taint.
func DrainTaintOf(m Mark) Mark { return Mark{Key: m.Key, Effect: corev1.TaintEffectNoSchedule} }

// Drains reports whether the rule keeps to disruption budgets in giving the mark.
// By default out-of-service does not: it says that the node is gone.
func (r *Rule) Drains(m Mark) bool {
	if r.Drain == nil || m.Effect != corev1.TaintEffectNoExecute {
		return false
	}
	return r.Drain.Explicit || m.Key != corev1.TaintNodeOutOfService
}

// DrainsEveryNode is false for a rule that drains only a node on which some pod has a budget.
func (r *Rule) DrainsEveryNode() bool { return r.Drain != nil && (r.Drain.Explicit || r.HasPlaces()) }

// MayGiveInterim reports whether the rule may set the mark as an interim taint, while it drains a node.
func (r *Rule) MayGiveInterim(m Mark) bool {
	evicting := Mark{Key: m.Key, Effect: corev1.TaintEffectNoExecute}
	if m.Effect != corev1.TaintEffectNoSchedule || !r.Drains(evicting) {
		return false
	}
	_, declares := r.Declares(evicting)
	return declares || r.Supplies(m)
}

// drainByDefault makes a rule's NoExecute keep to disruption budgets, unless the rule has the field.
func drainByDefault(r *Rule, field yamldoc.Value) {
	if field.Exists() {
		return
	}
	r.Drain = &Drain{Timeout: defaultDrainTimeout}
	if !r.KeepsTaints() || !r.MayWant(func(w Want) bool { return evicts(w) && r.Drains(w.Mark) }) {
		r.Drain = nil
	}
}

func readDrain(v yamldoc.Value) *Drain {
	if !v.Exists() {
		return nil
	}
	if !v.IsMap() {
		if !v.IsScalar() || v.IsNull() || v.Bool() {
			v.Errorf("drain is a mapping or false; write \"drain: {}\" to drain every node, or leave it out")
		}
		return nil
	}
	f := v.Fields(drainFields...)
	return &Drain{
		Timeout:        cmp.Or(ReadPositiveDuration(f["timeout"], "timeout must be longer than 0"), defaultDrainTimeout),
		EvictOnTimeout: f["onTimeout"].OneOf("Hold", "Evict") == "Evict",
		Explicit:       true,
	}
}

package policy

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/yamldoc"
)

var drainFields = []string{"timeout", "onTimeout"}

// Drain has a node's pods evicted within their budgets before it gets NoExecute.
type Drain struct {
	Timeout        time.Duration
	EvictOnTimeout bool
}

const defaultDrainTimeout = 30 * time.Minute

// DrainTaintOf returns the taint that keeps new pods off a node while it is drained for a NoExecute taint.
func DrainTaintOf(m Mark) Mark { return Mark{Key: m.Key, Effect: corev1.TaintEffectNoSchedule} }

// MayGiveInterim reports whether the rule may set the mark as an interim taint, while it drains a node.
func (r *Rule) MayGiveInterim(m Mark) bool {
	if r.Drain == nil || m.Effect != corev1.TaintEffectNoSchedule {
		return false
	}
	_, declares := r.Declares(Mark{Key: m.Key, Effect: corev1.TaintEffectNoExecute})
	return declares || r.Supplies(m)
}

func readDrain(v yamldoc.Value) *Drain {
	if !v.Exists() {
		return nil
	}
	if !v.IsMap() {
		v.Errorf("drain is a mapping; write \"drain: {}\" for the defaults, or leave it out")
		return nil
	}
	f := v.Fields(drainFields...)
	return &Drain{
		Timeout:        cmp.Or(readPositiveDuration(f["timeout"], "timeout must be longer than 0"), defaultDrainTimeout),
		EvictOnTimeout: f["onTimeout"].OneOf("Hold", "Evict") == "Evict",
	}
}

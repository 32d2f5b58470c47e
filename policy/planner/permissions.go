package planner

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// permissions is what one write may do to marks. It is worked out once, so that
// no later step has to ask what kind of write this is.
type permissions struct {
	// initializing is whether the node is.
	initializing bool
	// isNew is whether it is initializing or unfinished. It then gets OnInitialization taints, and NoExecute at once.
	isNew bool
	// record is whether the ledger can be written. Without it missing taints are
	// still added, but nothing is done that would have to be undone.
	record bool
	// labels is whether labels may be changed.
	labels bool
	// retire is whether marks may be given back whose rule ended before this write.
	// That is otherwise left to backfill, which can be paused and runs under one policy.
	retire bool
	// paused is whether only what this write itself calls for may be added or changed.
	paused bool
	// finish is whether what only backfill does is done: taking off the taints that
	// authoritative does not want, and those whose wait is over.
	finish bool
	// granted holds the limited taints that backfill lets through now, and grantAll lets any through.
	granted  []mark
	grantAll bool
	// spare holds taints that are to be left on the node as they are.
	spare []mark
}

func permissionsOf(r request, l ledger.Ledger) permissions {
	isNew := l.New()
	may := permissions{
		initializing: l.Initializing,
		record:       r.policy.Hash != "" && !r.noRoom && !errors.Is(l.Problem, ledger.ErrNewer),
		retire:       isNew,
		grantAll:     isNew,
	}
	// With no room for a ledger a node stays unfinished, and would get the same taint once at every write.
	may.isNew = l.Initializing || isNew && may.record
	// NodeRestriction refuses a registration that carries certain labels.
	may.labels = may.record && !r.write.byNode()
	if r.touch == nil {
		may.paused = r.policy.Paused && !isNew
		return may
	}
	may.retire, may.finish = true, may.record
	if !isNew {
		may.granted, may.grantAll, may.spare = marksIn(slices.Concat(r.touch.NoExecute, r.touch.Capped)), r.touch.unpaced, marksIn(r.touch.Spare)
	}
	return may
}

// set reports whether the mark may be added or given a new value now. NoExecute is limited,
// and so is any taint of a claim, which may be nil, whose rule has maxNodes or drain.
func (may permissions) set(m mark, c *claim) bool {
	limited := m.Effect == corev1.TaintEffectNoExecute || c.capped()
	return !limited || may.grantAll || slices.Contains(may.granted, m)
}

func (c *claim) capped() bool {
	if c == nil || policy.IsLabel(c.Mark) {
		return false
	}
	return c.Fence || c.rule.MaxNodes != nil
}

// alter reports whether a mark that is on the node may be removed or given a new value.
func (may permissions) alter(m mark) bool { return may.record && !slices.Contains(may.spare, m) }

package planner

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Permissions is what one write may do to marks. It is worked out once, so that
// no later step has to ask what kind of write this is.
type Permissions struct {
	// Initializing is whether the node is still initializing.
	Initializing bool
	// Behind is whether the ledger was written under a policy, or by a release, that this replica does not have.
	Behind bool
	// isNew is whether the node is initializing or unfinished.
	// Such a node gets OnInitialization taints, and NoExecute at once.
	isNew bool
	// Record is whether the ledger can be written.
	// If it cannot, missing taints are still added, but nothing is done that would have to be undone later.
	Record bool
	// labels is whether labels may be changed.
	labels bool
	// Retire is whether a mark may be given back although its rule ended before this write.
	// That work is otherwise left to backfill, which can be paused and runs under one policy.
	Retire bool
	// Paused is whether rules may add, change and remove only what this write itself calls for.
	Paused bool
	// finish is whether waits may end and timed taints come off. Only backfill does that.
	finish bool
	// permits is from the touch. With needsNoPermit, every limited taint is given without a permit.
	permits       []Permit
	needsNoPermit bool
	// withheld is from the behaviors. No permit gives these taints.
	withheld []withheld
	// spare is from the touch. It also holds the marks of any team whose policy is not known.
	spare []string
}

func permissionsOf(p *policy.Policy, w Write, t *Touch, l ledger.Ledger) Permissions {
	isNew := l.New()
	may := Permissions{
		Initializing:  l.Initializing,
		Behind:        ledgerIsFromNewerPolicy(p, l),
		Record:        p.ID != "" && !errors.Is(l.Problem, errNoRoom) && !errors.Is(l.Problem, ledger.ErrNewer),
		Retire:        isNew,
		needsNoPermit: isNew,
	}
	// With no room for a ledger a node stays unfinished, and would get the same taint once at every write.
	canFinish := isNew && may.Record
	may.isNew = l.Initializing || canFinish
	// NodeRestriction refuses a registration that carries certain labels.
	may.labels = may.Record && !w.byNode()
	may.Paused = p.Paused && !isNew
	for m, e := range l.Entries {
		if !p.Knows(e.Rule) {
			may.spare = append(may.spare, m.String())
		}
	}
	if t == nil {
		return may
	}
	may.Retire, may.finish = !may.Paused, may.Record
	if !isNew {
		may.permits, may.needsNoPermit, may.spare = t.Permits, t.unpaced, append(may.spare, t.Spare...)
	}
	return may
}

// Set reports whether the mark may be added or given a new value now. A limited taint needs a permit: that is any
// NoExecute, a drain's NoSchedule, and any taint of a rule with maxNodes. The stake may be nil.
func (may Permissions) Set(m mark, c *Stake) bool {
	if c != nil && slices.Contains(may.withheld, withheld{m, c.Rule.Clause}) {
		return false
	}
	limited := m.Effect == corev1.TaintEffectNoExecute || c.capped()
	return !limited || may.needsNoPermit || slices.ContainsFunc(may.permits, func(p Permit) bool {
		return p.allows(m, c)
	})
}

func (c *Stake) capped() bool {
	if c == nil || policy.IsLabel(c.Mark) {
		return false
	}
	return c.Interim || c.Rule.MaxNodes != nil
}

// Alter reports whether a mark that is on the node may be removed or given a new value.
func (may Permissions) Alter(m mark) bool {
	return may.Record && !slices.Contains(may.spare, m.String())
}

// staysInitializing reports whether the node goes on initializing once it has these marks.
func (may Permissions) staysInitializing(s Marks) bool {
	return may.Initializing && taint.Starting(s.Taints)
}

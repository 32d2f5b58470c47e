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
	// Initializing is whether the node is.
	Initializing bool
	// Behind is whether the ledger was written under a policy, or by a release, that this replica does not have.
	Behind bool
	// isNew is whether it is initializing or unfinished. It then gets OnInitialization taints, and NoExecute at once.
	isNew bool
	// Record is whether the ledger can be written. Without it missing taints are
	// still added, but nothing is done that would have to be undone.
	Record bool
	// labels is whether labels may be changed.
	labels bool
	// Retire is whether marks may be given back whose rule ended before this write.
	// That is otherwise left to backfill, which can be paused and runs under one policy.
	Retire bool
	// Paused is whether rules may add, change and remove only what this write itself calls for.
	Paused bool
	// finish is whether the taints come off that a stage wants off, which only backfill does.
	finish bool
	// permits holds those that backfill has granted. grantAll lets every limited taint through without one.
	permits       []Permit
	needsNoPermit bool
	// spare is as in a [Touch]. It also has the marks of a team whose policy is not known.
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

// Set reports whether the mark may be added or given a new value now. NoExecute is limited,
// and so is any taint of a claim, which may be nil, that is capped.
func (may Permissions) Set(m mark, c *Stake) bool {
	limited := m.Effect == corev1.TaintEffectNoExecute || c.capped()
	return !limited || may.needsNoPermit || slices.ContainsFunc(may.permits, func(p Permit) bool { return p.allows(m, c) })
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

package planner

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// writeLedger returns the node's annotations with the ledger to store, and whether that is a new one.
func writeLedger(o outcome) (annotations map[string]string, changed bool) {
	annotations = withStoredLedger(o.write)
	l := o.next.ledger
	switch {
	case errors.Is(l.Problem, ledger.ErrNewer):
		return besideNewerLedger(annotations, l)
	case !o.may.record:
		return annotations, false
	case !o.needsLedger():
		// An emptied ledger has no seal, so the validating webhook must agree with it.
		// A write that changed no mark is spared that risk, and backfill tidies up.
		if !ledger.Present(annotations) {
			return annotations, false
		}
		if o.touch != nil || o.concernsStoredLedger() {
			return withLedger(annotations, "", "", ""), true
		}
		return annotations, false
	}

	l.Initializing = o.stillInitializing()
	// The seal also tells the validating webhook that these changes are not the actor's.
	needsSeal := slices.ContainsFunc(editsBetween(o.stored.marks.taints, o.next.marks.taints), func(e edit) bool {
		_, ours := o.changedBy[e.mark]
		return ours
	})
	if l.Own && !needsSeal {
		text, protected := l.Encode()
		if text == annotations[names.Ledger] && protected == annotations[names.Protected] && l.Guarded == annotations[names.Guarded] {
			return annotations, false
		}
	}
	l.Stamp = ledger.Stamp{Node: o.write.New.Name, Born: o.world.Now.Unix(), Revision: max(l.Stamp.Revision, o.policy.Revision)}
	if old := o.write.Old; old != nil && old.UID != "" {
		l.Stamp.Node, l.Stamp.Born = string(old.UID), 0
	}
	text, protected := l.Encode()
	return withLedger(annotations, text, protected, l.Guarded), true
}

// needsLedger reports whether there is anything to record. An empty ledger says that a node
// with a startup taint is running, or that one with its birth taint has been finished.
func (o outcome) needsLedger() bool {
	looksInitializing := !o.may.initializing && taint.Starting(o.next.marks.taints)
	return looksInitializing || !o.next.ledger.Empty() || o.mustRecordBirth()
}

// concernsStoredLedger reports whether this write changed anything that the stored ledger is about.
func (o outcome) concernsStoredLedger() bool {
	for m := range ledger.Decode(o.write.Old.Annotations).Entries {
		markChanged := o.free[m].from.present || o.next.marks.get(m) != o.stored.marks.get(m)
		if markChanged || o.before.demands[m].size() != o.after.demands[m].size() {
			return true
		}
	}
	return taint.Starting(o.stored.marks.taints) != taint.Starting(o.next.marks.taints)
}

// besideNewerLedger leaves a newer ledger whole, but lists the taints that this
// policy protects. A node could otherwise bring such a ledger to escape the lock.
func besideNewerLedger(annotations map[string]string, l ledger.Ledger) (map[string]string, bool) {
	listed := ledger.Decode(annotations)
	unlisted := l.Guarded != listed.Guarded
	for m, e := range l.Entries {
		unlisted = unlisted || e.Protected && !listed.Entries[m].Protected
	}
	if !unlisted {
		return annotations, false
	}
	_, protected := l.Encode()
	return withLedger(annotations, annotations[names.Ledger], protected, l.Guarded), true
}

// guardedAdditions returns the patterns that the lock needs in order to refuse a restricted addition during an outage.
func guardedAdditions(o outcome) string {
	if o.stillInitializing() { // No addition is refused yet.
		return ""
	}
	patterns := sets.New[string]()
	for _, found := range o.after.guards {
		if g := found.clause; g.RestrictsAdd && found.Applies() && o.enforces(&g.Header) {
			for _, p := range g.Patterns {
				patterns.Insert(p.Key + ":" + cmp.Or(string(p.Effect), "*"))
			}
		}
	}
	if stored := o.stored.ledger; stored.Guarded != "" && knewMore(o.policy, stored) {
		patterns.Insert(strings.Split(stored.Guarded, ",")...)
	}
	return strings.Join(sets.List(patterns), ",")
}

// withStoredLedger returns the write's annotations with the ledger that is stored, whatever the write brought.
func withStoredLedger(w Write) map[string]string {
	if w.Old == nil {
		return withoutOurs(w.New.Annotations)
	}
	annotations := make(map[string]string, len(w.New.Annotations)+len(ledger.Annotations))
	maps.Copy(annotations, w.New.Annotations)
	delete(annotations, names.Touch)
	for _, key := range ledger.Annotations {
		delete(annotations, key)
		if text, ok := w.Old.Annotations[key]; ok {
			annotations[key] = text
		}
	}
	return annotations
}

// withoutOurs returns a copy of the annotations that has none of ours.
func withoutOurs(annotations map[string]string) map[string]string {
	rest := make(map[string]string, len(annotations)+len(ledger.Annotations))
	for key, text := range annotations {
		if !strings.HasPrefix(key, names.Prefix) {
			rest[key] = text
		}
	}
	return rest
}

// withLedger changes the annotations in place. The webhook adds the seal.
func withLedger(annotations map[string]string, text, protected, guarded string) map[string]string {
	for _, key := range ledger.Annotations {
		delete(annotations, key)
	}
	for _, part := range [][2]string{{names.Ledger, text}, {names.Protected, protected}, {names.Guarded, guarded}} {
		if key, value := part[0], part[1]; value != "" {
			annotations[key] = value
		}
	}
	return annotations
}

// fits leaves room for the seal, and for a touch to get in.
func fits(annotations map[string]string) bool {
	return !ledger.Present(annotations) || sizeOf(annotations)+512 <= apivalidation.TotalAnnotationSizeLimitB
}

// crowded reports whether the annotations may have no room for a ledger. The
// lock's condition in the chart has the same limit.
func crowded(annotations map[string]string) bool { return sizeOf(annotations) > 192<<10 }

func sizeOf(annotations map[string]string) (size int) {
	for key, text := range annotations {
		size += len(key) + len(text)
	}
	return size
}

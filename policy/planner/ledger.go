package planner

import (
	"errors"
	"maps"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// ledgerToStore completes the ledger that the moves left, with the behaviors' records and the lock's patterns.
func ledgerToStore(p *policy.Policy, stored ledger.Ledger, after *version, may Permissions) ledger.Ledger {
	l, newer := after.ledger, may.Behind
	// A replica that is behind does not know all the rules that have records, so it leaves the records as they are.
	if !newer {
		l.Rules = after.steps.records
		for key, r := range stored.Rules {
			if !p.Knows(r.Rule) {
				l.Rules = put(l.Rules, key, r)
			}
		}
	}
	l.Initializing = may.staysInitializing(after.marks)
	if l.Initializing { // No addition is refused yet.
		l.Guarded = ""
		return l
	}
	var guarded []string
	for pattern := range strings.SplitSeq(stored.Guarded, ",") {
		if key, _, _ := strings.Cut(pattern, ":"); key != "" && (newer || !p.KnowsKey(key)) {
			guarded = append(guarded, pattern)
		}
	}
	for _, g := range restrictingAdditions(after.guards) {
		for _, pattern := range g.Patterns {
			guarded = append(guarded, pattern.ForTheLock())
		}
	}
	slices.Sort(guarded)
	l.Guarded = strings.Join(slices.Compact(guarded), ",")
	return l
}

// writeLedger returns the node's annotations with the ledger to store, and whether that is a new one.
func writeLedger(r request, o *outcome) (annotations map[string]string, changed bool) {
	annotations = withStoredLedger(r.write)
	l := o.after.ledger
	// The seal also tells the validating webhook that these changes are not the actor's.
	var needsSeal, liftsProtection bool
	for _, e := range editsBetween(o.before.marks.Taints, o.after.marks.Taints) {
		if _, ours := o.moved.changedBy[e.mark]; ours {
			byAnEdit := o.before.ledger.Entries[e.mark].Protected && !o.before.Demands[e.mark].Protected()
			needsSeal, liftsProtection = true, liftsProtection || byAnEdit
		}
	}
	// After an edit of the policy, any write takes a retired rule's taints off a new node.
	// A replica that is behind would deny that write, so keep a ledger to carry the seal.
	keptForSeal := liftsProtection && o.may.isNew && r.touch == nil
	switch {
	case errors.Is(l.Problem, ledger.ErrNewer):
		return besideNewerLedger(annotations, l)
	case !o.may.Record:
		return annotations, false
	case !keptForSeal && !needsLedger(r, o.before.ledger, o.after):
		// An emptied ledger has no seal, so the validating webhook must plan the write again and agree.
		// Do not take that risk in a write that changed no mark: backfill empties the ledger later.
		if !ledger.Present(annotations) {
			return annotations, false
		}
		if r.touch != nil || concernsLedger(ledger.Decode(annotations), o.judged.free, o.before, o.after) {
			return withLedger(annotations, "", "", ""), true
		}
		return annotations, false
	}

	if mayBeAsStored := l.Own && !needsSeal && len(l.Rules) == len(o.before.ledger.Rules); mayBeAsStored {
		text, protected := l.Encode()
		if text == annotations[names.Ledger] && protected == annotations[names.Protected] &&
			l.Guarded == annotations[names.Guarded] {
			return annotations, false
		}
	}
	joined := r.policy.NewestTeamRevision
	if ledgerIsFromNewerPolicy(r.policy, l) {
		joined = max(joined, l.Stamp.Joined)
	}
	l.Stamp = ledger.Stamp{
		Version: ledger.Version, Node: r.write.New.Name, Born: r.world.Now.Unix(),
		Revision: max(l.Stamp.Revision, r.policy.Revision), Joined: joined,
	}
	if old := r.write.Old; old != nil && old.UID != "" {
		l.Stamp.Node, l.Stamp.Born = string(old.UID), 0
	}
	text, protected := l.Encode()
	return withLedger(annotations, text, protected, l.Guarded), true
}

// needsLedger reports whether there is anything to record. Even an empty ledger says something: that a node with a
// startup taint is running, or that a node with its birth taint has been finished.
func needsLedger(r request, stored ledger.Ledger, after *version) bool {
	looksInitializing := !stored.Initializing && taint.Starting(after.marks.Taints)
	return looksInitializing || !after.ledger.Empty() || mustRecordBirth(r, stored, after)
}

// concernsLedger reports whether a write changed anything that the stored ledger is about.
func concernsLedger(stored ledger.Ledger, edited map[mark]edit, before, after *version) bool {
	for m := range stored.Entries {
		markChanged := edited[m].from.Present || after.marks.Get(m) != before.marks.Get(m)
		if markChanged || before.Demands[m].size() != after.Demands[m].size() {
			return true
		}
	}
	return taint.Starting(before.marks.Taints) != taint.Starting(after.marks.Taints)
}

// besideNewerLedger leaves a newer ledger whole, but lists the taints that this
// policy protects. A node could otherwise bring such a ledger to escape the lock.
func besideNewerLedger(annotations map[string]string, l ledger.Ledger) (map[string]string, bool) {
	listed := ledger.Decode(annotations)
	unlisted := l.Guarded != listed.Guarded
	for m, e := range l.Entries {
		newlyProtected := e.Protected && !listed.Entries[m].Protected
		unlisted = unlisted || newlyProtected
	}
	if !unlisted {
		return annotations, false
	}
	_, protected := l.Encode()
	return withLedger(annotations, annotations[names.Ledger], protected, l.Guarded), true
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

// withoutOurs returns a copy of the annotations without those of taintkeeper.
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

// fits reports whether the annotations leave room for the seal, and for a touch.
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

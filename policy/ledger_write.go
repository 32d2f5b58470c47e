package policy

import (
	"errors"
	"maps"
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// keepLedger gives the node the ledger that is stored, whatever the write brought.
func (s *planner) keepLedger() {
	if s.write.Old == nil {
		s.annotations = withoutOurs(s.write.New.Annotations)
		return
	}
	s.annotations = make(map[string]string, len(s.write.New.Annotations)+len(ledgerAnnotations))
	maps.Copy(s.annotations, s.write.New.Annotations)
	delete(s.annotations, names.Touch)
	for _, key := range ledgerAnnotations {
		delete(s.annotations, key)
		if value, ok := s.write.Old.Annotations[key]; ok {
			s.annotations[key] = value
		}
	}
}

// needsLedger reports whether there is anything to record. With no entries there
// is one thing: that a node with a startup taint is running, not initializing.
func (s *planner) needsLedger() bool {
	return len(s.ledger.entries) > 0 || !s.initializing && taint.Starting(s.marks.taints)
}

func (s *planner) writeLedger() {
	s.keepLedger()
	if errors.Is(s.ledger.problem, errNewerLedger) {
		s.extendProtected()
	}
	if s.unrecorded {
		return
	}
	if !s.needsLedger() {
		// An emptied ledger has no seal, so the validating webhook must agree with it.
		// A write that changed no mark is spared that risk, and backfill tidies up.
		if hasLedger(s.annotations) && (s.touch != nil || s.concerned()) {
			s.replaceLedger("", "")
		}
		return
	}
	l := s.ledger
	l.initializing = s.initializing && taint.Starting(s.marks.taints)
	// The seal also tells the validating webhook that these changes are not the actor's.
	needsSeal := slices.ContainsFunc(editsBetween(s.stored.taints, s.marks.taints), func(e edit) bool { return s.blame[e.mark] != "" })
	if l.own && !needsSeal {
		if document, protected := l.encode(); document == s.annotations[names.Ledger] && protected == s.annotations[names.Protected] {
			return
		}
	}
	l.stamp = stamp{Node: s.write.New.Name, Born: s.world.Now.Unix(), Revision: max(l.stamp.Revision, s.policy.revision)}
	if old := s.write.Old; old != nil && old.UID != "" {
		l.stamp.Node, l.stamp.Born = string(old.UID), 0
	}
	s.replaceLedger(l.encode())
}

// extendProtected lists, beside a newer ledger that is left whole, taints that
// this policy protects. A node could otherwise bring such a ledger to escape the lock.
func (s *planner) extendProtected() {
	listed := decodeLedger(s.annotations).entries
	for m, e := range s.ledger.entries {
		if e.protected && !listed[m].protected {
			_, protected := s.ledger.encode()
			s.replaceLedger(s.annotations[names.Ledger], protected)
			return
		}
	}
}

// concerned reports whether this write changed anything that the stored ledger is about.
func (s *planner) concerned() bool {
	for m := range decodeLedger(s.write.Old.Annotations).entries {
		if e, ok := s.edited[m]; ok && e.was || !s.marks.agreeOn(m, s.stored) || len(s.before.claims[m]) != len(s.after.claims[m]) {
			return true
		}
	}
	return taint.Starting(s.stored.taints) != taint.Starting(s.marks.taints)
}

func (s *planner) replaceLedger(document, protected string) {
	s.ledgerChanged = true
	for _, key := range ledgerAnnotations {
		delete(s.annotations, key)
	}
	if document != "" {
		s.annotations[names.Ledger] = document
	}
	if protected != "" {
		s.annotations[names.Protected] = protected
	}
}

func (s *planner) fits() bool {
	if !s.ledgerChanged || !hasLedger(s.annotations) {
		return true
	}
	size := 512 // for the seal, and for a touch to get in
	for key, value := range s.annotations {
		size += len(key) + len(value)
	}
	return size <= apivalidation.TotalAnnotationSizeLimitB
}

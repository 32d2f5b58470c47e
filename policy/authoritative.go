package policy

import (
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// authority returns authoritative if it applies to the node.
func (s *planner) authority() *rule {
	matches := s.after.matches
	if len(matches) == 0 || s.unrecorded {
		return nil
	}
	if last := matches[len(matches)-1]; last.rule.kind == kindAuthoritative && last.unknown == nil && s.enforced(last.rule) {
		return last.rule
	}
	return nil
}

// undeclared reports whether nothing speaks for the taint.
func (s *planner) undeclared(m mark, authority *rule) bool {
	if _, recorded := s.ledger.entries[m]; recorded || isLabel(m) {
		return false
	}
	// Warn, frozen and OnInitialization rules count too. What a frozen source would
	// have named is not known, so it speaks for every taint.
	spokenFor := slices.ContainsFunc(s.after.matches, func(found match) bool {
		return found.rule.guards(m) || found.unknown != nil && found.rule.source.supplies(m) ||
			slices.ContainsFunc(found.wants, func(w want) bool { return w.mark == m })
	})
	return !spokenFor && taint.Owner(m.Key) == "" && taint.Claimant(s.write.New.Annotations, m) == "" &&
		!slices.ContainsFunc(authority.patterns, func(p taint.Pattern) bool { return p.Matches(m) })
}

// removeUndeclared carries out authoritative, which is for backfill alone to do,
// and only once the node is running.
func (s *planner) removeUndeclared() {
	authority := s.authority()
	if authority == nil || s.touch == nil || s.initializing && taint.Starting(s.marks.taints) {
		return
	}
	for _, t := range s.marks.taints {
		if m := taint.IDOf(t); s.undeclared(m, authority) {
			s.remove(m, authority.name)
		}
	}
}

// newlyUndeclared returns the taints that this write adds and authoritative will remove.
func (s *planner) newlyUndeclared() []Change {
	authority := s.authority()
	if authority == nil {
		return nil
	}
	var doomed []Change
	for _, e := range editsBetween(s.stored.taints, s.marks.taints) {
		if !e.was && s.undeclared(e.mark, authority) {
			doomed = append(doomed, edit{mark: e.mark, from: e.to, was: true}.planned(authority.name))
		}
	}
	return doomed
}

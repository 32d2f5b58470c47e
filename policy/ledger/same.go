package ledger

import (
	"bytes"
	"maps"
	"slices"
)

// SameAs reports whether the ledger is sure to say just what a stored one's annotations say, without encoding it.
// It knows only the common case, with no release, timer or record of a rule.
func (l Ledger) SameAs(stored Ledger) bool {
	asWritten := stored.Own && !stored.corrected && stored.Problem == nil
	return asWritten && l.Initializing == stored.Initializing && l.Guarded == stored.Guarded &&
		len(l.Rules)+len(stored.Rules)+len(l.Absent)+len(stored.Absent) == 0 && maps.EqualFunc(l.Entries, stored.Entries, samePlainEntry)
}

func samePlainEntry(a, b Entry) bool {
	flags := func(e *Entry) [7]bool {
		return [...]bool{e.Once, e.GoesWithRule, e.Adopts, e.Sourced, e.WarnOnly, e.Evicted, e.Protected}
	}
	plain := !a.Release.IsSet() && !b.Release.IsSet() && !a.Timer.IsSet() && !b.Timer.IsSet()
	return plain && a.State == b.State && a.Value == b.Value && a.Rule == b.Rule && a.Origin == b.Origin && a.Previous == b.Previous &&
		flags(&a) == flags(&b) && a.Given == b.Given && a.Relabel == b.Relabel && slices.EqualFunc(a.Matched, b.Matched, Matched.Equal) && bytes.Equal(a.unknown, b.unknown)
}

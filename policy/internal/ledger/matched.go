package ledger

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// MatchedLabels holds the labels that a selector read when it matched, with nil
// for one that was absent. It tells a relabelled node, on which the selector still
// matches the labels as they were, from an edited selector, which does not. That
// works whatever the rule is called, and for a relabel that no webhook saw.
type MatchedLabels map[string]*string

// maxRemembered bounds what further relabels can add to a ledger.
const maxRemembered = 32

// With returns m and the labels that the selector reads. It is nil if that makes none.
func (m MatchedLabels) With(selector labels.Requirements, set labels.Set) MatchedLabels {
	if len(selector) == 0 {
		return m
	}
	more := make(MatchedLabels, len(m)+len(selector))
	maps.Copy(more, m)
	for i := range selector {
		more[selector[i].Key()] = lookup(set, selector[i].Key())
	}
	return more
}

// Remembering returns m and the earlier value of each label that a write changed.
// A selector that is narrowed later is then still tested on the node as it was.
func (m MatchedLabels) Remembering(before, after labels.Set) MatchedLabels {
	more := maps.Clone(m)
	for _, key := range slices.Sorted(maps.Keys(labels.Merge(before, after))) {
		_, known := more[key]
		if was := lookup(before, key); !known && len(more) < maxRemembered && !ptr.Equal(was, lookup(after, key)) {
			more[key] = was
		}
	}
	return more
}

func lookup(set labels.Set, key string) *string {
	if value, ok := set[key]; ok {
		return &value
	}
	return nil
}

// Covers reports whether m holds every label that the selector reads.
func (m MatchedLabels) Covers(selector labels.Requirements) bool {
	for i := range selector {
		if _, known := m[selector[i].Key()]; !known {
			return false
		}
	}
	return true
}

// Current reports whether the labels are still as m has them.
func (m MatchedLabels) Current(set labels.Set) bool {
	for key, was := range m {
		if !ptr.Equal(was, lookup(set, key)) {
			return false
		}
	}
	return true
}

// Over returns the node's labels as they were: the given ones, with those in m put back.
func (m MatchedLabels) Over(set labels.Set) labels.Set {
	earlier := labels.Merge(set, nil)
	for key, was := range m {
		if was == nil {
			delete(earlier, key)
		} else {
			earlier[key] = *was
		}
	}
	return earlier
}

// Equal reports whether the two hold the same labels.
func (m MatchedLabels) Equal(other MatchedLabels) bool { return maps.EqualFunc(m, other, ptr.Equal) }

package ledger

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Metadata is what a relabel can change of a node.
type Metadata struct{ Labels, Annotations map[string]string }

// Matched holds the labels and annotations that a selection read when it matched, with nil
// for one that was absent. It tells a relabelled node, which the selection still
// matches as it was, from an edited selection, which does not. That
// works whatever the rule is called, and for a relabel that no webhook saw.
type Matched map[string]*string

// No label or annotation has these characters in its key.
const (
	// annotationMark starts the key of an annotation.
	annotationMark = "@"
	// noOthers is the key that says that the node had no other label or, after annotationMark, no other annotation.
	noOthers = "*"
	// overflowMark starts the key that says that a when, whose digest follows, read more than is copied.
	overflowMark = "#"
)

const (
	// maxRemembered bounds what further relabels can add to a ledger.
	maxRemembered = 32
	// maxCopied bounds, in bytes, what is copied of the labels or of the annotations for one when.
	maxCopied = 8 << 10
)

// With returns m and what the selection reads of a node. It is nil if that makes nothing.
func (m Matched) With(s *policy.Selection, node Metadata) Matched {
	if len(s.Selector) == 0 && !s.WhenReadsMetadata() {
		return m
	}
	more := make(Matched, len(m)+len(s.Selector))
	maps.Copy(more, m)
	for i := range s.Selector {
		more[s.Selector[i].Key()] = lookup(node.Labels, s.Selector[i].Key())
	}
	if s.When != nil {
		labelsFit := more.copyFrom(node.Labels, "", s.When.Labels)
		annotationsFit := more.copyFrom(node.Annotations, annotationMark, s.When.Annotations)
		if !labelsFit || !annotationsFit {
			more[overflowMark+s.When.Digest()] = nil
		}
	}
	return more
}

// Overflowed reports whether the selection's when held, on more than m could copy.
// If it is false now, a relabel may be why.
func (m Matched) Overflowed(s *policy.Selection) bool {
	if !s.WhenReadsMetadata() {
		return false
	}
	_, overflowed := m[overflowMark+s.When.Digest()]
	return overflowed
}

// copyFrom takes the shortest entries first, so that a large one cannot crowd the others out.
func (m Matched) copyFrom(entries map[string]string, mark string, read when.Keys) (fit bool) {
	keys := slices.Clone(read.Named)
	if read.All {
		keys = slices.AppendSeq(keys, maps.Keys(entries))
	}
	size := func(key string) int { return len(key) + len(entries[key]) }
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(size(a)-size(b), strings.Compare(a, b)) })
	room := maxCopied
	for _, key := range slices.Compact(keys) {
		room -= size(key)
		if room < 0 {
			return false
		}
		if !strings.ContainsAny(key, annotationMark+noOthers+overflowMark) {
			m[mark+key] = lookup(entries, key)
		}
	}
	if read.All {
		m[mark+noOthers] = nil
	}
	return true
}

// Remembering returns m and the earlier value of each label that a write changed.
// A selector that is narrowed later is then still tested on the node as it was.
func (m Matched) Remembering(before, after labels.Set) Matched {
	if _, complete := m[noOthers]; complete {
		return m
	}
	more := maps.Clone(m)
	for _, key := range slices.Sorted(maps.Keys(labels.Merge(before, after))) {
		_, known := more[key]
		if was := lookup(before, key); !known && len(more) < maxRemembered && !ptr.Equal(was, lookup(after, key)) {
			more[key] = was
		}
	}
	return more
}

func lookup(entries map[string]string, key string) *string {
	if value, ok := entries[key]; ok {
		return &value
	}
	return nil
}

// Covers reports whether m holds all that the selection would record of the node as it was.
func (m Matched) Covers(s *policy.Selection, node Metadata) bool {
	if m.Overflowed(s) {
		return true
	}
	for key := range Matched(nil).With(s, m.Over(node)) {
		if _, known := m[key]; !known {
			return false
		}
	}
	return true
}

// Current reports whether the node is known to be still as m has it.
func (m Matched) Current(node Metadata) bool {
	for key, was := range m {
		name, isAnnotation := strings.CutPrefix(key, annotationMark)
		entries := node.Labels
		if isAnnotation {
			entries = node.Annotations
		}
		if strings.HasPrefix(key, overflowMark) || !ptr.Equal(was, lookup(entries, name)) {
			return false
		}
		if name == noOthers && !m.hasAll(entries, strings.TrimSuffix(key, noOthers)) {
			return false
		}
	}
	return true
}

func (m Matched) hasAll(entries map[string]string, mark string) bool {
	for key := range entries {
		if m[mark+key] == nil {
			return false
		}
	}
	return true
}

// Over returns the node as it was: as it is given, with what m holds put back.
func (m Matched) Over(node Metadata) Metadata {
	unrecorded := func(entries map[string]string, mark string) map[string]string {
		if _, complete := m[mark+noOthers]; complete {
			entries = nil
		}
		return labels.Merge(entries, nil)
	}
	earlier := Metadata{unrecorded(node.Labels, ""), unrecorded(node.Annotations, annotationMark)}
	for key, was := range m {
		name, isAnnotation := strings.CutPrefix(key, annotationMark)
		entries := earlier.Labels
		if isAnnotation {
			entries = earlier.Annotations
		}
		if was == nil {
			delete(entries, name)
		} else {
			entries[name] = *was
		}
	}
	return earlier
}

// Equal reports whether the two hold the same.
func (m Matched) Equal(other Matched) bool { return maps.EqualFunc(m, other, ptr.Equal) }

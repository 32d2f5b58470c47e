package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// mark is a taint or, with no effect, a label.
type mark = policy.Mark

// value is a mark's value on one version of a node. The zero value is absent.
type value struct {
	text    string
	present bool
}

func valued(text string) value { return value{text, true} }

// marks is a node's taints and labels. Its methods copy what they change, so a
// marks can be made from a node that belongs to somebody else.
type marks struct {
	taints []corev1.Taint
	labels map[string]string
}

func marksOf(node *corev1.Node) marks {
	return marks{taints: node.Spec.Taints, labels: node.Labels}
}

func (s marks) get(m mark) (v value) {
	if policy.IsLabel(m) {
		v.text, v.present = s.labels[m.Key]
	} else if i := taint.Index(s.taints, m); i >= 0 {
		v = valued(s.taints[i].Value)
	}
	return v
}

// each yields every mark with its value.
func (s marks) each(yield func(mark, string) bool) {
	for _, t := range s.taints {
		if !yield(taint.IDOf(t), t.Value) {
			return
		}
	}
	for key, text := range s.labels {
		if !yield(mark{Key: key}, text) {
			return
		}
	}
}

func (s marks) same(other marks) bool {
	return len(editsBetween(s.taints, other.taints)) == 0 && maps.Equal(s.labels, other.labels)
}

// with leaves a taint's place in the list, and its timeAdded, as they are.
func (s marks) with(m mark, v value) marks {
	now := s.get(m)
	switch {
	case now == v:
	case policy.IsLabel(m):
		s.labels = labels.Merge(s.labels, labels.Set{m.Key: v.text})
		if !v.present {
			delete(s.labels, m.Key)
		}
	case !v.present:
		s.taints = slices.DeleteFunc(slices.Clone(s.taints), func(t corev1.Taint) bool { return taint.IDOf(t) == m })
	case now.present:
		s.taints = slices.Clone(s.taints)
		s.taints[taint.Index(s.taints, m)].Value = v.text
	default:
		s.taints = append(slices.Clip(s.taints), m.With(v.text))
	}
	return s
}

// reverted returns s with the mark exactly as it is in earlier, in the same place.
func (s marks) reverted(m mark, earlier marks) marks {
	i := taint.Index(earlier.taints, m)
	if i < 0 || s.get(m).present {
		return s.with(m, earlier.get(m))
	}
	s.taints = slices.Insert(slices.Clone(s.taints), min(i, len(s.taints)), earlier.taints[i])
	return s
}

// visible returns the marks as they would be without taintkeeper. Selection sees
// only these, so that rules cannot feed on themselves.
func (s state) visible() marks {
	seen := s.withoutEntries()
	for _, m := range sortedMarks(s.ledger.Absent) {
		if !seen.get(m).present {
			seen = seen.with(m, valued(s.ledger.Absent[m].Value))
		}
	}
	for _, t := range seen.taints {
		if t.Key == names.PendingTaint {
			seen = seen.with(taint.IDOf(t), value{})
		}
	}
	return seen
}

// withoutEntries returns the marks with what the ledger's entries record undone.
func (s state) withoutEntries() marks {
	found := s.marks
	for m, e := range s.ledger.Entries {
		switch {
		case !e.Ours() || !found.get(m).present:
		case e.Origin == ledger.Added:
			found = found.with(m, value{})
		default:
			found = found.with(m, valued(e.Previous))
		}
	}
	return found
}

// AsSelected returns a stored node as selection sees it: as it would be without taintkeeper.
func AsSelected(node *corev1.Node) *corev1.Node {
	return nodeWith(node, state{marksOf(node), ledger.Read(node)}.visible(), node.Annotations)
}

// edit is a change to one mark.
type edit struct {
	mark     mark
	from, to value
}

func editsBetween(before, after []corev1.Taint) []edit {
	if slices.EqualFunc(before, after, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value }) {
		return nil
	}
	var edits []edit
	for _, t := range before {
		m := taint.IDOf(t)
		if to := (marks{taints: after}).get(m); !policy.IsLabel(m) && to != valued(t.Value) {
			edits = append(edits, edit{m, valued(t.Value), to})
		}
	}
	for _, t := range after {
		// A taint with no effect is the API server's to refuse, and must not pass for a label.
		if m := taint.IDOf(t); !policy.IsLabel(m) && taint.Index(before, m) < 0 {
			edits = append(edits, edit{mark: m, to: valued(t.Value)})
		}
	}
	return edits
}

func sortedMarks[V any](byMark map[mark]V) []mark {
	all := slices.AppendSeq(make([]mark, 0, len(byMark)), maps.Keys(byMark))
	slices.SortFunc(all, taint.Compare)
	return all
}

// put sets a key in a map that may be nil, and returns the map.
func put[K comparable, V any](into map[K]V, key K, v V) map[K]V {
	if into == nil {
		into = map[K]V{}
	}
	into[key] = v
	return into
}

// appendNew appends those of the items that the list lacks.
func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

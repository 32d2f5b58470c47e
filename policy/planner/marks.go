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

// mark is a taint or, if it has no effect, a label.
type mark = policy.Mark

// Value is a mark's value on one version of a node. The zero value is absent.
type Value struct {
	Text    string
	Present bool
}

// Valued returns a Value that is present.
func Valued(text string) Value { return Value{text, true} }

// Marks is a node's taints and labels. Its methods copy what they change, so
// Marks can be made from a node that belongs to somebody else.
type Marks struct {
	Taints []corev1.Taint
	Labels map[string]string
}

func marksOf(node *corev1.Node) Marks {
	return Marks{Taints: node.Spec.Taints, Labels: node.Labels}
}

// Get returns the value of a mark.
func (s Marks) Get(m mark) (v Value) {
	if policy.IsLabel(m) {
		v.Text, v.Present = s.Labels[m.Key]
	} else if i := taint.Index(s.Taints, m); i >= 0 {
		v = Valued(s.Taints[i].Value)
	}
	return v
}

// Each yields every mark with its value.
func (s Marks) Each(yield func(mark, string) bool) {
	for _, t := range s.Taints {
		if !yield(taint.IDOf(t), t.Value) {
			return
		}
	}
	for key, text := range s.Labels {
		if !yield(mark{Key: key}, text) {
			return
		}
	}
}

// Same reports whether the marks and their values are the same, in any order.
func (s Marks) Same(other Marks) bool {
	return len(editsBetween(s.Taints, other.Taints)) == 0 && maps.Equal(s.Labels, other.Labels)
}

// With leaves a taint's position in the list, and its timeAdded, as they are.
func (s Marks) With(m mark, v Value) Marks {
	now := s.Get(m)
	switch {
	case now == v:
	case policy.IsLabel(m):
		s.Labels = labels.Merge(s.Labels, labels.Set{m.Key: v.Text})
		if !v.Present {
			delete(s.Labels, m.Key)
		}
	case !v.Present:
		s.Taints = slices.DeleteFunc(slices.Clone(s.Taints), func(t corev1.Taint) bool { return taint.IDOf(t) == m })
	case now.Present:
		s.Taints = slices.Clone(s.Taints)
		s.Taints[taint.Index(s.Taints, m)].Value = v.Text
	default:
		s.Taints = append(slices.Clip(s.Taints), m.With(v.Text))
	}
	return s
}

// reverted returns s with the mark exactly as it is in earlier, at the same position.
func (s Marks) reverted(m mark, earlier Marks) Marks {
	i := taint.Index(earlier.Taints, m)
	if i < 0 || s.Get(m).Present {
		return s.With(m, earlier.Get(m))
	}
	s.Taints = slices.Insert(slices.Clone(s.Taints), min(i, len(s.Taints)), earlier.Taints[i])
	return s
}

// visible returns the marks as they would be without taintkeeper. Selection sees
// only these, so that rules cannot feed on themselves.
func (s state) visible() Marks {
	seen := s.withoutEntries()
	for _, m := range sortedMarks(s.ledger.Absent) {
		if !seen.Get(m).Present {
			seen = seen.With(m, Valued(s.ledger.Absent[m].Value))
		}
	}
	for _, t := range seen.Taints {
		if t.Key == names.PendingTaint {
			seen = seen.With(taint.IDOf(t), Value{})
		}
	}
	return seen
}

// withoutEntries returns the marks with what the ledger's entries record undone.
func (s state) withoutEntries() Marks {
	found := s.marks
	for m, e := range s.ledger.Entries {
		switch {
		case !e.Ours() || !found.Get(m).Present:
		case e.Origin == ledger.Added:
			found = found.With(m, Value{})
		default:
			found = found.With(m, Valued(e.Previous))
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
	from, to Value
}

func editsBetween(before, after []corev1.Taint) []edit {
	if slices.EqualFunc(before, after, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value }) {
		return nil
	}
	var edits []edit
	for _, t := range before {
		m := taint.IDOf(t)
		if to := (Marks{Taints: after}).Get(m); !policy.IsLabel(m) && to != Valued(t.Value) {
			edits = append(edits, edit{m, Valued(t.Value), to})
		}
	}
	for _, t := range after {
		// A taint with no effect is the API server's to refuse, and must not pass for a label.
		if m := taint.IDOf(t); !policy.IsLabel(m) && taint.Index(before, m) < 0 {
			edits = append(edits, edit{mark: m, to: Valued(t.Value)})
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

// appendNew appends each item that the list lacks.
func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

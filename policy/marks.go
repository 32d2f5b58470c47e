package policy

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// marks is a node's taints and labels. Its methods copy what they change, so a
// marks can be made from a node that belongs to somebody else.
type marks struct {
	taints []corev1.Taint
	labels map[string]string
}

func marksOf(node *corev1.Node) marks {
	return marks{taints: node.Spec.Taints, labels: node.Labels}
}

func (s marks) get(m mark) (value string, present bool) {
	if isLabel(m) {
		value, present = s.labels[m.Key]
		return value, present
	}
	if i := taint.Index(s.taints, m); i >= 0 {
		return s.taints[i].Value, true
	}
	return "", false
}

func (s marks) agreeOn(m mark, other marks) bool {
	a, inS := s.get(m)
	b, inOther := other.get(m)
	return a == b && inS == inOther
}

func (s marks) same(other marks) bool {
	return sameLabels(s.labels, other.labels) && len(editsBetween(s.taints, other.taints)) == 0
}

// sameLabels is quick in the usual case, where nothing has made a copy of the map.
func sameLabels(a, b map[string]string) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer() || maps.Equal(a, b)
}

// with leaves a taint's place in the list, and its timeAdded, as they are.
func (s marks) with(m mark, value string) marks {
	if now, present := s.get(m); present && now == value {
		return s
	}
	if isLabel(m) {
		labels := make(map[string]string, len(s.labels)+1)
		maps.Copy(labels, s.labels)
		labels[m.Key] = value
		s.labels = labels
	} else if i := taint.Index(s.taints, m); i >= 0 {
		s.taints = slices.Clone(s.taints)
		s.taints[i].Value = value
	} else {
		s.taints = append(slices.Clip(s.taints), m.With(value))
	}
	return s
}

func (s marks) without(m mark) marks {
	if _, present := s.get(m); !present {
		return s
	}
	if isLabel(m) {
		s.labels = maps.Clone(s.labels)
		delete(s.labels, m.Key)
	} else {
		s.taints = slices.DeleteFunc(slices.Clone(s.taints), func(t corev1.Taint) bool { return taint.IDOf(t) == m })
	}
	return s
}

// reverted returns s with the mark exactly as it is in earlier.
func (s marks) reverted(m mark, earlier marks) marks {
	value, was := earlier.get(m)
	_, is := s.get(m)
	switch {
	case !was:
		return s.without(m)
	case is || isLabel(m):
		return s.with(m, value)
	default:
		i := taint.Index(earlier.taints, m)
		s.taints = slices.Insert(slices.Clone(s.taints), min(i, len(s.taints)), earlier.taints[i])
		return s
	}
}

// visible returns the marks as they would be without taintkeeper. Selection sees
// only these, so that rules cannot feed on themselves.
func (s marks) visible(l *ledger) marks {
	for m, e := range l.entries {
		switch _, present := s.get(m); {
		case !present || e.Origin == originOthers:
		case e.Origin == originAdded:
			s = s.without(m)
		default:
			s = s.with(m, e.Previous)
		}
	}
	return s.withoutGate()
}

func (s marks) withoutGate() marks {
	for _, t := range s.taints {
		if t.Key == names.PendingTaint {
			s = s.without(taint.IDOf(t))
		}
	}
	return s
}

// view returns the node that selection sees. It lacks what changes with every
// write, which would make a when change its answer because it was acted on.
func (p *Policy) view(node *corev1.Node, visible marks) *corev1.Node {
	// Without a when, selection reads so little that the copy can be spared.
	if !p.hasWhen && sameLabels(node.Labels, visible.labels) {
		return node
	}
	v := *node
	if p.reads.Has("metadata.annotations") {
		v.Annotations = withoutOurs(v.Annotations)
	}
	v.Kind, v.APIVersion = "Node", "v1"
	v.Spec.Taints, v.Labels = visible.taints, visible.labels
	v.ResourceVersion, v.Generation, v.ManagedFields = "", 0, nil
	return &v
}

// withoutOurs returns a copy of the annotations that has none of ours.
func withoutOurs(annotations map[string]string) map[string]string {
	rest := make(map[string]string, len(annotations)+len(ledgerAnnotations))
	for key, value := range annotations {
		if !strings.HasPrefix(key, names.Prefix) {
			rest[key] = value
		}
	}
	return rest
}

// edit is what a write does to one mark.
type edit struct {
	mark     mark
	from, to string
	was, is  bool
}

func editsBetween(before, after []corev1.Taint) []edit {
	if slices.EqualFunc(before, after, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value }) {
		return nil
	}
	var edits []edit
	for _, t := range before {
		to, is := marks{taints: after}.get(taint.IDOf(t))
		if !isLabel(taint.IDOf(t)) && (!is || to != t.Value) {
			edits = append(edits, edit{mark: taint.IDOf(t), from: t.Value, to: to, was: true, is: is})
		}
	}
	for _, t := range after {
		// A taint with no effect is the API server's to refuse, and must not pass for a label.
		if m := taint.IDOf(t); !isLabel(m) && taint.Index(before, m) < 0 {
			edits = append(edits, edit{mark: m, to: t.Value, is: true})
		}
	}
	return edits
}

package webhook

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// operation is one step of a JSON Patch (RFC 6902).
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitzero"`
}

// patch names single taints, labels and annotations, and never a whole object
// that already exists, so that fields which this build does not know survive.
func patch(from, to *corev1.Node) []operation {
	return slices.Concat(
		patchTaints(from.Spec.Taints, to.Spec.Taints),
		patchMap("/metadata/labels", from.Labels, to.Labels),
		patchMap("/metadata/annotations", from.Annotations, to.Annotations),
	)
}

// patchTaints relies on the planner never reordering the taints that it keeps. Of a
// taint that from has twice, it keeps the first.
func patchTaints(from, to []corev1.Taint) []operation {
	if len(from) == 0 && len(to) > 0 {
		return []operation{{"add", "/spec/taints", to}}
	}
	path := func(i int) string { return "/spec/taints/" + strconv.Itoa(i) }
	var operations []operation
	// The first i taints are as they should be, and from holds the ones after them.
	for i := 0; i < len(to) || len(from) > 0; {
		switch {
		case len(from) > 0 && taint.Index(to[i:], taint.IDOf(from[0])) < 0:
			operations = append(operations, operation{Op: "remove", Path: path(i)})
			from = from[1:]
			continue
		case len(from) == 0 || taint.IDOf(from[0]) != taint.IDOf(to[i]):
			operations = append(operations, operation{"add", path(i), to[i]})
		default:
			if from[0].Value != to[i].Value {
				operations = append(operations, operation{"add", path(i) + "/value", to[i].Value})
			}
			from = from[1:]
		}
		i++
	}
	return operations
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func patchMap(path string, from, to map[string]string) []operation {
	switch {
	case maps.Equal(from, to):
		return nil
	case len(from) == 0:
		return []operation{{"add", path, to}}
	}
	var operations []operation
	for key := range from {
		if _, kept := to[key]; !kept {
			operations = append(operations, operation{Op: "remove", Path: path + "/" + pointerEscapes.Replace(key)})
		}
	}
	for key, value := range to {
		if old, had := from[key]; !had || old != value {
			operations = append(operations, operation{"add", path + "/" + pointerEscapes.Replace(key), value})
		}
	}
	slices.SortFunc(operations, func(a, b operation) int { return strings.Compare(a.Path, b.Path) })
	return operations
}

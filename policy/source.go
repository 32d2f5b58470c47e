package policy

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// Source is a kind of object that names nodes. Equal Sources can share a watch.
type Source struct {
	APIVersion, Kind string
	Namespace        string
	// Selector is a label selector over the objects, as kubectl -l takes it.
	Selector string
	// KubeconfigSecret names a Secret that leads to another cluster, and
	// KubeconfigKey, if set, the entry in it.
	KubeconfigSecret, KubeconfigKey string

	// These are dotted paths. One of the first two is set.
	NodeNameFrom, ProviderIDFrom string
	TaintsFrom, LabelsFrom       string
}

// Sources finds source objects. It is called during admission, so it must
// answer from memory.
type Sources interface {
	// Naming returns the objects whose Target is [Source.Target] of the node,
	// ordered by name. An error freezes the rules that have this source.
	Naming(source Source, node *corev1.Node) ([]SourceObject, error)
}

// SourceObject is what a policy reads of one object.
type SourceObject struct {
	// Name is NAMESPACE/NAME, or NAME for an object that has no namespace.
	Name string
	// Target is the node name or provider ID that the object gives, or "".
	Target string
	// Problems describes the entries that were skipped as invalid.
	Problems []string

	wants []Want
}

// CarriesMarks reports whether there is a source, and its objects can carry taints or labels.
func (s *Source) CarriesMarks() bool { return s != nil && s.TaintsFrom+s.LabelsFrom != "" }

// Target returns what an object must give in order to name the node.
func (s Source) Target(node *corev1.Node) string {
	if s.NodeNameFrom != "" {
		return node.Name
	}
	return node.Spec.ProviderID
}

// Read extracts what the policy needs from an object.
func (s Source) Read(object *unstructured.Unstructured) SourceObject {
	result := SourceObject{Name: strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")}
	read := func(path string, use func(yamldoc.Value)) {
		if path == "" {
			return
		}
		// A path that is missing, or that runs into something other than an object, gives nothing.
		data, _, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
		if data == nil || data == "" {
			return
		}
		var errs yamldoc.Errors
		use(yamldoc.FromData(data, &errs))
		for _, err := range errs {
			result.Problems = append(result.Problems, s.Kind+" "+result.Name+": "+path+": "+err.Message)
		}
	}
	read(s.NodeNameFrom+s.ProviderIDFrom, func(v yamldoc.Value) { result.Target = v.Text() })
	read(s.TaintsFrom, func(v yamldoc.Value) { result.wants = append(result.wants, readTaintWants(v)...) })
	read(s.LabelsFrom, func(v yamldoc.Value) { result.wants = append(result.wants, readLabels(v)...) })
	for i := range result.wants {
		result.wants[i].Sourced = true
	}
	return result
}

// maxSourced is far more than any node should have. Planning slows with the
// square of a node's taints, and admission must not wait for that.
const maxSourced = 256

// wantsOf joins what the objects want, in order. A later object wins a mark, so
// of equal entries only the last is kept.
func wantsOf(objects []SourceObject) ([]Want, error) {
	type key struct {
		mark Mark
		once bool
	}
	var wants []Want
	seen := map[key]bool{}
	for _, object := range slices.Backward(objects) {
		for _, w := range slices.Backward(object.wants) {
			if !seen[key{w.Mark, w.Once}] {
				seen[key{w.Mark, w.Once}], wants = true, append(wants, w)
			}
		}
		if len(wants) > maxSourced {
			return nil, fmt.Errorf("its objects give the node more than the limit of %d taints and labels", maxSourced)
		}
	}
	slices.Reverse(wants)
	return wants, nil
}

func readTaintWants(v yamldoc.Value) []Want {
	var wants []Want
	for _, t := range ReadTaints(v) {
		wants = append(wants, Want{Mark: taint.IDOf(t.Taint), Value: t.Value, Once: t.Once})
	}
	return wants
}

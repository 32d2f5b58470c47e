package userfiles

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/taintkeeper/taintkeeper/internal/text/jsonspan"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// KindNodePool is Karpenter's, for [Each].
const KindNodePool = "NodePool"

// readKinds are the kinds that some command reads from a dump.
var readKinds = []string{
	"Node", "Pod", "Namespace", "DaemonSet", "PodDisruptionBudget", "CSINode", KindNodePool, "List", "NodeList",
}

var builtInKinds = sync.OnceValue(func() sets.Set[string] {
	kinds := sets.New(readKinds...).Insert(KindNodePool + "List")
	for known := range scheme.Scheme.AllKnownTypes() {
		kinds.Insert(known.Kind)
	}
	return kinds
})

// header is what tells one object in a dump from another.
type header struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
	Items []jsonspan.Span `json:"items"`
}

type kindError struct{ error }

// kind returns the object's kind, where listed is that of the list around it. Another API group's gets that
// group in front, since Longhorn has a Node too. A kind that cannot be right is an error, or the object would be lost.
func (h *header) kind(listed string) (string, error) {
	kind := cmp.Or(h.Kind, listed)
	version, _ := schema.ParseGroupVersion(h.APIVersion) // One that is malformed counts as the core group.
	isKarpenter := version.Group == "karpenter.sh" && strings.HasPrefix(kind, KindNodePool)
	switch {
	case slices.Contains([]string{"Table", "PartialObjectMetadata", "PartialObjectMetadataList", "Status"}, kind):
		return "", kindError{
			fmt.Errorf("it is a %s, which does not hold the objects themselves; use: %s", kind, SaveCommand),
		}
	case kind == "" && h.Items != nil:
		return "List", nil
	case kind == "" && h.Metadata.Name != "" && h.Metadata.Namespace == "":
		// The API leaves out the kind of a list's items.
		return "Node", nil
	case kind == "":
		return "", kindError{errors.New("it has no kind, and is not a Node")}
	case strings.Contains(version.Group, ".") && !scheme.Scheme.IsGroupRegistered(version.Group) && !isKarpenter:
		return version.Group + "/" + kind, nil
	case builtInKinds().Has(kind), strings.Contains(kind, "/"):
		return kind, nil
	default:
		return "", kindError{fmt.Errorf("unknown kind %s; %s", plaintext.Quote(kind), plaintext.Hint(kind, readKinds))}
	}
}

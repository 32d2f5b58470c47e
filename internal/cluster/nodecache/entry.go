package nodecache

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"unique"

	"github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// entry is one node.
type entry struct {
	name, providerID string
	uid              types.UID
	revision         uint64
	stamp            ledger.Stamp
	rest, status     []byte
	labels           packedLabels
	dropped          fields
}

func entryOf(node corev1.Node, wanted fields) *entry {
	e := &entry{
		name: node.Name, providerID: node.Spec.ProviderID, uid: node.UID,
		revision: kube.Revision(&node), labels: packLabels(node.Labels),
	}
	if text, ok := node.Annotations[names.Ledger]; ok {
		_ = json.Unmarshal([]byte(text), &e.stamp) // A ledger that cannot be read has no revision.
		e.stamp.Node = ""                          // This would be a second copy of the UID.
	}
	var status corev1.NodeStatus
	status, e.dropped = trimStatus(node.Status, wanted)
	node.Labels, node.ManagedFields, node.Status = nil, taint.Writers(node.ManagedFields), corev1.NodeStatus{}
	// Generated Marshal methods fail only on a buffer of the wrong size.
	e.rest, _ = node.Marshal()
	e.status, _ = status.Marshal()
	return e
}

func (e *entry) node(p *policy.Policy) *corev1.Node {
	// These bytes came from Marshal, so they decode.
	var node corev1.Node
	_ = node.Unmarshal(e.rest)
	node.Labels = e.labels.unpack()
	if p.Reads.Has("status") {
		_ = node.Status.Unmarshal(e.status)
	}
	return &node
}

// packedLabels holds keys and values as two lists with commas, which the API server lets no label have.
// Decoding them from protobuf would be most of the cost of a node. The nodes of a pool share their keys.
type packedLabels struct {
	keys   unique.Handle[string]
	values string
}

func packLabels(labels map[string]string) packedLabels {
	keys := slices.AppendSeq(make([]string, 0, len(labels)), maps.Keys(labels))
	slices.Sort(keys)
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = labels[key]
	}
	return packedLabels{unique.Make(strings.Join(keys, ",")), strings.Join(values, ",")}
}

// unpack copies no text.
func (p packedLabels) unpack() map[string]string {
	keys, values := p.keys.Value(), p.values
	if keys == "" {
		return nil
	}
	all := make(map[string]string, strings.Count(keys, ",")+1)
	for key := range strings.SplitSeq(keys, ",") {
		all[key], values, _ = strings.Cut(values, ",")
	}
	return all
}

// largeField is several times what a whole status takes without its images.
const largeField = 8 << 10

// fields is a set of the fields of a NodeStatus, with a bit for each in their order.
type fields uint32

var statusPaths = func() (paths []string) {
	for field := range reflect.TypeFor[corev1.NodeStatus]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		paths = append(paths, "status."+name)
	}
	return paths
}()

var images = fields(1) << slices.Index(statusPaths, "status.images")

func readBy(policies ...*policy.Policy) (read fields) {
	for i, path := range statusPaths {
		if slices.ContainsFunc(policies, func(p *policy.Policy) bool { return p.Reads.Has(path) }) {
			read |= 1 << i
		}
	}
	return read
}

// NeedsMore reports whether a policy reads a part of every node that a cache for the current one leaves out.
func NeedsMore(p, current *policy.Policy) bool { return readBy(p)&^readBy(current)&images != 0 }

// trimStatus leaves out the images, and any other field that is large, unless they are wanted.
// It keeps the rest, so that the next policy can be previewed whatever it reads.
func trimStatus(status corev1.NodeStatus, wanted fields) (_ corev1.NodeStatus, dropped fields) {
	if wanted&images == 0 {
		status.Images, dropped = nil, images
	}
	for i := 0; i < len(statusPaths) && status.Size() > largeField; i++ {
		without, field := status, fields(1)<<i
		reflect.ValueOf(&without).Elem().Field(i).SetZero()
		if wanted&field == 0 && status.Size()-without.Size() > largeField {
			status, dropped = without, dropped|field
		}
	}
	return status, dropped
}

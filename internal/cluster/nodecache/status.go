package nodecache

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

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

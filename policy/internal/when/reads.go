package when

import (
	"reflect"
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// Reads is the set of a node's fields that expressions can see, as paths two
// levels deep, such as status.conditions. It errs towards too many.
type Reads struct {
	paths      []string
	heartbeats bool
}

var (
	nodeType = reflect.TypeFor[corev1.Node]()
	// nodeFields maps every path two levels deep to its field.
	nodeFields = func() map[string][]int {
		all := map[string][]int{}
		for name, outer := range fieldsOf(nodeType) {
			if part := nodeType.FieldByIndex(outer).Type; part.Kind() == reflect.Struct {
				for field, inner := range fieldsOf(part) {
					all[name+"."+field] = slices.Concat(outer, inner)
				}
			}
		}
		return all
	}()
)

// Add widens the set by another.
func (r *Reads) Add(other Reads) {
	r.paths = append(r.paths, other.paths...)
	slices.Sort(r.paths)
	r.paths = slices.Compact(r.paths)
	r.heartbeats = r.heartbeats || other.heartbeats
}

// Has reports whether the set holds the path or anything below it.
func (r Reads) Has(path string) bool {
	return slices.ContainsFunc(r.paths, func(p string) bool { return under(p, path) })
}

func under(path, parent string) bool {
	if rest, ok := strings.CutPrefix(path, parent); ok {
		return parent == "" || rest == "" || rest[0] == '.'
	}
	return false
}

// Differ reports whether two nodes differ in a field of the set.
func (r Reads) Differ(a, b *corev1.Node) bool {
	return slices.ContainsFunc(r.paths, func(path string) bool {
		if path == "status.conditions" && !r.heartbeats {
			return !slices.EqualFunc(a.Status.Conditions, b.Status.Conditions, sameButForHeartbeat)
		}
		of := func(n *corev1.Node) any { return reflect.ValueOf(n).Elem().FieldByIndex(nodeFields[path]).Interface() }
		return !equality.Semantic.DeepEqual(of(a), of(b))
	})
}

func sameButForHeartbeat(a, b corev1.NodeCondition) bool {
	a.LastHeartbeatTime = b.LastHeartbeatTime
	return equality.Semantic.DeepEqual(a, b)
}

// analyze follows each use of node through the field selections made on it.
// Where they stop short of two levels, everything below counts as read.
func analyze(tree *ast.AST) (reads Reads) {
	for _, use := range ast.MatchDescendants(ast.NavigateAST(tree), ast.KindMatcher(ast.IdentKind)) {
		if use.AsIdent() != "node" {
			continue
		}
		var path []string
		for parent, ok := use.Parent(); ok && parent.Kind() == ast.SelectKind; parent, ok = parent.Parent() {
			path = append(path, parent.AsSelect().FieldName())
		}
		prefix := strings.Join(path[:min(len(path), 2)], ".")
		for field := range nodeFields {
			if under(field, prefix) {
				reads.Add(Reads{paths: []string{field}})
			}
		}
	}
	return reads
}

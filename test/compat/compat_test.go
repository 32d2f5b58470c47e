// Package compat checks that a Go program written against the first release still works.
package compat

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const module = "github.com/taintkeeper/taintkeeper"

func goCommand(t *testing.T, tree string, args ...string) string {
	out, err := cluster.Output(exec.Command("go", append([]string{"-C", tree}, args...)...))
	require.NoError(t, err)
	return out
}

func TestAProgramForTheFirstRelease(t *testing.T) {
	old := harness.FirstRelease(t)
	program := filepath.Join(cluster.Root(), "test", "compat", "testdata", cluster.FirstRelease, "main.go")

	t.Run("prints the same", func(t *testing.T) {
		require.Equal(t, corrected(t, goCommand(t, old, "run", program)), goCommand(t, cluster.Root(), "run", program))
	})
	t.Run("uses every exported name", func(t *testing.T) {
		used, packages := namesUsed(t, old, program)
		objects := slices.Collect(maps.Values(used))
		require.Len(t, packages, 3)
		for _, p := range packages {
			for _, object := range exported(p) {
				require.True(t, slices.Contains(objects, object), "%s is not used", object)
			}
		}
	})
	// The program can compile though a type has changed, as when it only takes the length of a list.
	t.Run("finds the same type behind every name", func(t *testing.T) {
		before, _ := namesUsed(t, old, program)
		now, _ := namesUsed(t, cluster.Root(), program)
		for place, object := range before {
			assert.Equal(t, typeOf(object), typeOf(now[place]), "%s at %s", object.Name(), place)
		}
	})
}

// typeOf leaves out what may change: the names of parameters, and the package behind an alias.
func typeOf(object types.Object) string {
	name := func(t types.Type) string { return types.TypeString(t, func(*types.Package) string { return "" }) }
	signature, isFunction := object.Type().(*types.Signature)
	if !isFunction {
		return fmt.Sprint(name(object.Type()), ", comparable: ", types.Comparable(object.Type()))
	}
	list := func(variables *types.Tuple) (all []string) {
		for v := range variables.Variables() {
			all = append(all, name(v.Type()))
		}
		return all
	}
	return fmt.Sprint("takes ", list(signature.Params()), ", returns ", list(signature.Results()), ", variadic: ", signature.Variadic())
}

// corrected changes the one result that was wrong in the first release. A relabel that leaves a protected taint behind
// must record the other labels that it changed, or narrowing the selector later would lift that taint. So that write
// has a new ledger, and NeedsSeal, and so has the write that undoes it.
func corrected(t *testing.T, output string) string {
	needsSeal := regexp.MustCompile(`(?m)^((?:relabelled|back) .*?"retire":""\}),false,`)
	require.Len(t, needsSeal.FindAllString(output, -1), 2)
	return needsSeal.ReplaceAllString(output, "$1,true,")
}

// namesUsed type-checks the program against a tree. It returns what the name at each place
// in the program stands for, and the packages of ours that the program imports.
func namesUsed(t *testing.T, tree, program string) (map[token.Position]types.Object, []*types.Package) {
	archives := map[string]string{}
	for line := range strings.Lines(goCommand(t, tree, "list", "-deps", "-export", "-f={{.ImportPath}} {{.Export}}", program)) {
		path, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		archives[path] = archive
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, program, nil, 0)
	require.NoError(t, err)
	config := types.Config{Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(archives[path]) })}
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	main, err := config.Check("main", files, []*ast.File{file}, info)
	require.NoError(t, err)

	used := map[token.Position]types.Object{}
	for name, object := range info.Uses {
		used[files.Position(name.Pos())] = object
	}
	var ours []*types.Package
	for _, p := range main.Imports() {
		if strings.HasPrefix(p.Path(), module) {
			ours = append(ours, p)
		}
	}
	return used, ours
}

// exported returns a package's exported names, with their fields and methods.
func exported(p *types.Package) (all []types.Object) {
	add := func(object types.Object) {
		if object.Exported() {
			all = append(all, object)
		}
	}
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		add(object)
		named, ok := object.Type().(*types.Named)
		if !ok || !object.Exported() {
			continue
		}
		for method := range named.Methods() {
			add(method)
		}
		switch inner := named.Underlying().(type) {
		case *types.Struct:
			for field := range inner.Fields() {
				add(field)
			}
		case *types.Interface:
			for method := range inner.Methods() {
				add(method)
			}
		}
	}
	return all
}

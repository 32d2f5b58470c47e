package when

import (
	"slices"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/decls"
	"github.com/google/cel-go/ext"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/cel/library"
)

// programOptions are those of the Kubernetes environment, less its cost limit.
var programOptions = []cel.ProgramOption{
	cel.EvalOptions(cel.OptOptimize, cel.OptTrackCost),
	cel.CostTracking(&library.CostEstimator{}),
	cel.CostTrackerOptions(interpreter.PresenceTestHasCost(false)),
	cel.OptimizeRegex(library.FindRegexOptimization, library.FindAllRegexOptimization),
}

// tunedLibraries change how their functions are run or charged, so each must be loaded whole or not at all.
var tunedLibraries = []cel.EnvOption{cel.OptionalTypes(), ext.Sets(), ext.Lists(ext.ListsVersion(3))}

// tunedEnvs has an environment for each choice of tunedLibraries. Bit i of its index stands for library i.
var tunedEnvs = sync.OnceValues(func() ([]*cel.Env, error) {
	all := make([]*cel.Env, 1<<len(tunedLibraries))
	for choice := range all {
		var options []cel.EnvOption
		for i, option := range tunedLibraries {
			if choice&(1<<i) != 0 {
				options = append(options, option)
			}
		}
		var err error
		all[choice], err = cel.NewCustomEnv(options...)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
})

var allFunctions = sync.OnceValue(func() map[string]*decls.FunctionDecl { return baseEnv().Functions() })

// newProgram prepares a checked expression in an environment of only the functions that it calls.
// Every program keeps a table of all its environment's functions. For the Kubernetes
// libraries that table is several times the size of the rest of the program.
func newProgram(checked *cel.Ast, costLimit uint64) (cel.Program, error) {
	envs, err := tunedEnvs()
	if err != nil {
		return nil, err
	}
	called := sets.New[string]()
	for _, call := range ast.MatchDescendants(ast.NavigateAST(checked.NativeRep()), ast.KindMatcher(ast.CallKind)) {
		called.Insert(call.AsCall().FunctionName())
	}
	choice := 0
	for i := range tunedLibraries {
		if slices.ContainsFunc(called.UnsortedList(), envs[1<<i].HasFunction) {
			choice |= 1 << i
		}
	}
	options := []cel.EnvOption{
		cel.CustomTypeProvider(baseEnv().CELTypeProvider()), cel.CustomTypeAdapter(baseEnv().CELTypeAdapter()),
	}
	for name := range called {
		if function, declared := allFunctions()[name]; declared && !envs[choice].HasFunction(name) {
			options = append(options, cel.FunctionDecls(function))
		}
	}
	small, err := envs[choice].Extend(options...)
	if err != nil {
		return nil, err
	}
	return small.Program(checked, append(slices.Clip(programOptions), cel.CostLimit(costLimit))...)
}

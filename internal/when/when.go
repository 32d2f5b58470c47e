// Package when compiles and runs the CEL conditions of a policy.
package when

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"weak"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"
)

// CostLimit bounds one evaluation. The API server reckons 1,000,000 at about
// 0.1 s; a tenth of that leaves room for many conditions in a 2 s admission call.
const CostLimit = 100_000

// The compatibility version picks the Kubernetes libraries. It may rise but
// never fall, or a stored policy could stop compiling.
var env = sync.OnceValues(func() (*cel.Env, error) {
	base := environment.MustBaseEnvSet(version.MajorMinor(1, 34)).NewExpressionsEnv()
	return base.Extend(cel.Variable("node", cel.DynType))
})

// Condition is a compiled expression over node.
type Condition struct {
	program cel.Program
	// Reads is what the expression can see of a node.
	Reads Reads
	// Unknown holds paths in the expression that no Node has.
	Unknown []string
}

// compiled maps an expression to its Condition, for as long as some policy holds
// that. Compiling takes most of the time of loading a policy, and an edit leaves
// most expressions as they were.
var compiled sync.Map

// Compile checks an expression and prepares it to run.
func Compile(expression string) (*Condition, error) {
	cached, _ := compiled.Load(expression)
	if pointer, ok := cached.(weak.Pointer[Condition]); ok {
		if c := pointer.Value(); c != nil {
			return c, nil
		}
	}
	c, err := compile(expression)
	if err == nil {
		pointer := weak.Make(c)
		compiled.Store(expression, pointer)
		runtime.AddCleanup(c, func(key string) { compiled.CompareAndDelete(key, pointer) }, expression)
	}
	return c, err
}

func compile(expression string) (*Condition, error) {
	e, err := env()
	if err != nil {
		return nil, err
	}
	checked, issues := e.Compile(expression)
	if issues.Err() != nil {
		var problems []string
		for _, issue := range issues.Errors() {
			problems = append(problems, fmt.Sprintf("%s (at %d:%d of the expression)",
				issue.Message, issue.Location.Line(), issue.Location.Column()+1))
		}
		return nil, errors.New(strings.Join(problems, "; "))
	}
	if kind := checked.OutputType().Kind(); kind != types.BoolKind && kind != types.DynKind {
		return nil, fmt.Errorf("the expression gives %s, not true or false", checked.OutputType())
	}
	program, err := e.Program(checked, cel.CostLimit(CostLimit))
	if err != nil {
		return nil, err
	}
	c := &Condition{program: program}
	c.Reads, c.Unknown = analyze(checked.NativeRep())
	c.Reads.heartbeats = strings.Contains(expression, "lastHeartbeatTime")
	return c, nil
}

// Holds evaluates the condition. It does not change the node.
func (c *Condition) Holds(node *corev1.Node) (bool, error) {
	result, _, err := c.program.Eval(map[string]any{"node": wrap(reflect.ValueOf(node))})
	if err != nil {
		return false, err
	}
	holds, ok := result.(types.Bool)
	if !ok {
		return false, fmt.Errorf("the expression gave %s, not true or false", result.Type().TypeName())
	}
	return bool(holds), nil
}

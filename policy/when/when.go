// Package when compiles and runs the CEL conditions of a policy.
package when

import (
	"crypto/sha256"
	"encoding/hex"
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

// The compatibility version picks the Kubernetes libraries. It may rise but
// never fall, or a stored policy could stop compiling.
var baseEnv = sync.OnceValue(func() *cel.Env {
	return environment.MustBaseEnvSet(version.MajorMinor(1, 34)).NewExpressionsEnv()
})

// env leaves node untyped, because an expression that fails the type check must still run.
var env = sync.OnceValues(func() (*cel.Env, error) { return baseEnv().Extend(cel.Variable("node", cel.DynType)) })

// Condition is a compiled expression over node.
type Condition struct {
	program cel.Program
	// words is the expression with each run of spaces made one.
	words string
	// Reads is what the expression can see of a node.
	Reads Reads
	// Labels and Annotations say which of those it can see.
	Labels, Annotations Keys
	// TypeMistakes describes what in the expression does not fit a Node.
	TypeMistakes func() []string

	// account is whose CEL budget pays for it, and is empty for the main one.
	account string
	// shared keeps the compiled original in the cache.
	shared *Condition
}

// compiled maps a source to its Condition, for as long as some policy holds
// that. Compiling takes most of the time of loading a policy, and an edit leaves
// most expressions as they were.
var compiled sync.Map

type source struct {
	expression string
	limits     limits
}

// Compile checks an expression and prepares it to run.
func Compile(expression string) (*Condition, error) { return CompileFor("", expression) }

// CompileFor is Compile for a condition that is paid for from an account. Each account has a small budget of its own.
func CompileFor(account, expression string) (*Condition, error) {
	c, err := compileOnce(source{expression, limitsOf(account)})
	if err != nil || account == "" {
		return c, err
	}
	own := *c
	own.account, own.shared = account, c
	return &own, nil
}

func compileOnce(s source) (*Condition, error) {
	cached, _ := compiled.Load(s)
	if pointer, ok := cached.(weak.Pointer[Condition]); ok {
		if c := pointer.Value(); c != nil {
			return c, nil
		}
	}
	c, err := compile(s.expression, s.limits.expression)
	if err == nil {
		pointer := weak.Make(c)
		compiled.Store(s, pointer)
		runtime.AddCleanup(c, func(key source) { compiled.CompareAndDelete(key, pointer) }, s)
	}
	return c, err
}

func compile(expression string, costLimit uint64) (*Condition, error) {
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
	program, err := newProgram(checked, costLimit)
	if err != nil {
		return nil, err
	}
	paths := pathsIn(checked.NativeRep())
	c := &Condition{
		program: program, words: strings.Join(strings.Fields(expression), " "), Reads: readsOf(paths),
		Labels: keysOf(paths, "labels"), Annotations: keysOf(paths, "annotations"),
	}
	c.TypeMistakes = sync.OnceValue(func() []string { return typeMistakes(expression) })
	c.Reads.heartbeats = strings.Contains(expression, "lastHeartbeatTime")
	return c, nil
}

// Same reports whether the other, which may be nil, is the same expression. Folding a long one anew changes nothing.
func (c *Condition) Same(other *Condition) bool { return other != nil && c.words == other.words }

// Digest is equal for two conditions that are the same. Ledgers store it.
func (c *Condition) Digest() string {
	sum := sha256.Sum256([]byte(c.words))
	return hex.EncodeToString(sum[:6])
}

// run evaluates the condition. It does not change the node.
func (c *Condition) run(node *corev1.Node) outcome {
	result, details, err := c.program.Eval(map[string]any{"node": wrap(reflect.ValueOf(node))})
	o := outcome{err: err, cost: limitsOf(c.account).expression}
	if cost := details.ActualCost(); cost != nil {
		o.cost = min(*cost, o.cost) + startCost
	}
	if err != nil {
		return o
	}
	holds, ok := result.(types.Bool)
	if !ok {
		o.err = fmt.Errorf("the expression gave %s, not true or false", result.Type().TypeName())
	}
	o.holds = bool(holds)
	return o
}

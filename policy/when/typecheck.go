package when

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiservercel "k8s.io/apiserver/pkg/cel"
)

// typedEnv declares node with the types that wrap gives it.
var typedEnv = sync.OnceValues(func() (*cel.Env, error) {
	node := declare(nodeType)
	provider := apiservercel.NewDeclTypeProvider(node)
	provider.SetRecognizeKeywordAsFieldName(true)
	options, err := provider.EnvOptions(baseEnv().CELTypeProvider())
	if err != nil {
		return nil, err
	}
	return baseEnv().Extend(append(options, cel.Variable("node", node.CelType()))...)
})

func declare(t reflect.Type) *apiservercel.DeclType {
	const unbounded = -1
	switch t {
	case reflect.TypeFor[resource.Quantity]():
		return apiservercel.StringType
	case reflect.TypeFor[metav1.Time](): // It is a string, or null.
		return apiservercel.DynType
	}
	switch t.Kind() {
	case reflect.Pointer:
		return declare(t.Elem())
	case reflect.Struct:
		fields := map[string]*apiservercel.DeclField{}
		for name, index := range fieldsOf(t) {
			escaped, _ := apiservercel.Escape(name) // A name that cannot be escaped cannot be selected either.
			fields[escaped] = apiservercel.NewDeclField(escaped, declare(t.FieldByIndex(index).Type), false, nil, nil)
		}
		return apiservercel.NewObjectType("k8s."+t.Name(), fields)
	case reflect.Slice:
		return apiservercel.NewListType(declare(t.Elem()), unbounded)
	case reflect.Map:
		return apiservercel.NewMapType(declare(t.Key()), declare(t.Elem()), unbounded)
	case reflect.String:
		return apiservercel.StringType
	case reflect.Bool:
		return apiservercel.BoolType
	case reflect.Int, reflect.Int32, reflect.Int64:
		return apiservercel.IntType
	default:
		return apiservercel.DynType
	}
}

// readableOperators makes CEL's names for its operators, such as _==_ and @in, readable.
var readableOperators = strings.NewReplacer("found no matching overload for",
	"cannot use", "'_", "'", "_'", "'", "'@", "'", " applied to ", " on ")

// typeMistakes checks an expression that compiles against the fields of a Node.
func typeMistakes(expression string) []string {
	e, err := typedEnv()
	if err != nil {
		return []string{"was not type-checked: " + err.Error()}
	}
	checked, issues := e.Compile(expression)
	var mistakes []string
	for _, issue := range issues.Errors() {
		text := strings.Replace(readableOperators.Replace(issue.Message), "undefined field",
			"reads the unknown field", 1)
		mistakes = append(mistakes,
			fmt.Sprintf("%s (at %d:%d of the expression)", text, issue.Location.Line(), issue.Location.Column()+1))
	}
	if issues.Err() == nil && !checked.OutputType().IsAssignableType(cel.BoolType) {
		mistakes = append(mistakes, fmt.Sprintf("gives %s, not true or false", checked.OutputType()))
	}
	return slices.Clip(mistakes[:min(len(mistakes), 3)])
}

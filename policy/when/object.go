package when

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// wrap shows a Go value to CEL as it looks in JSON, except that a field that
// JSON would omit reads as its empty value. Structs are not copied, so an
// expression pays only for the fields that it reads.
//
// The API server's own TypedToVal cannot serve here: it fails on an omitted field,
// which would freeze a rule over node.spec.taints on every node that has none.
func wrap(v reflect.Value) ref.Val {
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return wrap(reflect.Zero(v.Type().Elem()))
		}
		v = v.Elem()
	}
	switch v.Type() {
	case reflect.TypeFor[resource.Quantity]():
		quantity, _ := reflect.TypeAssert[resource.Quantity](v)
		return types.String(quantity.String())
	case reflect.TypeFor[metav1.Time]():
		if t, _ := reflect.TypeAssert[metav1.Time](v); !t.IsZero() {
			return types.String(t.UTC().Format(time.RFC3339))
		}
		return types.NullValue
	case reflect.TypeFor[map[string]string]():
		entries, _ := reflect.TypeAssert[map[string]string](v)
		return types.NewStringStringMap(types.DefaultTypeAdapter, entries)
	}
	switch v.Kind() {
	case reflect.Struct:
		return object{v}
	case reflect.String:
		return types.String(v.String())
	case reflect.Slice:
		return types.NewDynamicList(adapter{}, v.Interface())
	case reflect.Map:
		entries := make(map[ref.Val]ref.Val, v.Len())
		for key, value := range v.Seq2() {
			entries[wrap(key)] = wrap(value)
		}
		return types.NewRefValMap(types.DefaultTypeAdapter, entries)
	default:
		return types.DefaultTypeAdapter.NativeToValue(v.Interface())
	}
}

// adapter wraps a list's items only as they are read. CEL charges for that, and not for the rest.
type adapter struct{}

func (adapter) NativeToValue(value any) ref.Val {
	if wrapped, ok := value.(ref.Val); ok {
		return wrapped
	}
	return wrap(reflect.ValueOf(value))
}

var fieldIndexes sync.Map // reflect.Type to map[string][]int

// fieldsOf maps a struct's JSON names to its fields.
func fieldsOf(t reflect.Type) map[string][]int {
	cached, _ := fieldIndexes.Load(t)
	if fields, ok := cached.(map[string][]int); ok {
		return fields
	}
	fields := map[string][]int{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" {
			fields[name] = field.Index
		} else if field.Anonymous {
			for inner, index := range fieldsOf(field.Type) {
				fields[inner] = append([]int{field.Index[0]}, index...)
			}
		}
	}
	fieldIndexes.Store(t, fields)
	return fields
}

// object is a struct as a CEL value. As with a protobuf message, has() is
// false for a field that is empty.
type object struct{ v reflect.Value }

var objectType = types.NewObjectType("object")

func (o object) field(name ref.Val) (reflect.Value, bool) {
	text, _ := name.(types.String)
	index, ok := fieldsOf(o.v.Type())[string(text)]
	if !ok {
		return reflect.Value{}, false
	}
	return o.v.FieldByIndex(index), true
}

func (o object) Get(name ref.Val) ref.Val {
	if field, ok := o.field(name); ok {
		return wrap(field)
	}
	return types.NewErr("no such field: %v", name)
}

func (o object) IsSet(name ref.Val) ref.Val {
	field, ok := o.field(name)
	switch {
	case !ok:
		return types.False
	case field.Kind() == reflect.Map, field.Kind() == reflect.Slice:
		return types.Bool(field.Len() > 0)
	default:
		return types.Bool(!field.IsZero())
	}
}

func (o object) Equal(other ref.Val) ref.Val {
	return types.Bool(reflect.DeepEqual(o.Value(), other.Value()))
}

func (o object) ConvertToNative(t reflect.Type) (any, error) {
	return nil, fmt.Errorf("cannot convert an object to %v", t)
}

func (o object) ConvertToType(t ref.Type) ref.Val {
	if t == types.TypeType {
		return objectType
	}
	return types.NewErr("cannot convert an object to %v", t)
}

func (o object) Type() ref.Type { return objectType }
func (o object) Value() any     { return o.v.Interface() }

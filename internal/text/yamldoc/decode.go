package yamldoc

import (
	"encoding/json"
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Decode fills a Kubernetes type, strictly. Where the type has a string, a value such as
// True or 1.10 is taken exactly as it was typed.
func (v Value) Decode(into any) {
	if v.Exists() {
		v.decode(reflect.ValueOf(into).Elem())
	}
}

func (v Value) decode(into reflect.Value) {
	if v.IsNull() {
		return
	}
	if custom, ok := into.Addr().Interface().(json.Unmarshaler); ok { // A time or a quantity.
		if text, _ := json.Marshal(v.Data()); custom.UnmarshalJSON(text) != nil {
			v.expected("a " + strings.ToLower(into.Type().Name()))
		}
		return
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		v.decode(into.Elem())
	case reflect.Struct:
		fields := jsonFields(into)
		for name, value := range v.Fields(slices.Sorted(maps.Keys(fields))...) {
			value.decode(fields[name])
		}
	case reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		for _, pair := range v.Pairs() {
			value := reflect.New(into.Type().Elem()).Elem()
			pair.Value.decode(value)
			into.SetMapIndex(reflect.ValueOf(pair.Name).Convert(into.Type().Key()), value)
		}
	case reflect.Slice:
		for _, item := range v.Items() {
			into.Set(reflect.Append(into, reflect.Zero(into.Type().Elem())))
			item.decode(into.Index(into.Len() - 1))
		}
	case reflect.String:
		into.SetString(v.Text())
	case reflect.Bool:
		into.SetBool(v.Bool())
	default:
		if v.node.Decode(into.Addr().Interface()) != nil {
			v.expected("a number")
		}
	}
}

func jsonFields(of reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for field, value := range of.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = value
		} else if field.Anonymous {
			maps.Copy(fields, jsonFields(value))
		}
	}
	return fields
}

// Data returns the value as decoded JSON in which every scalar is a string.
func (v Value) Data() any {
	switch {
	case v.IsMap():
		object := map[string]any{}
		for _, pair := range v.Pairs() {
			object[pair.Name] = pair.Value.Data()
		}
		return object
	case v.IsList():
		list := []any{}
		for _, item := range v.List() {
			list = append(list, item.Data())
		}
		return list
	default:
		return v.Text()
	}
}

var digestSeed = maphash.MakeSeed()

// Digest is the same, within one process, for values that differ only in layout, quotes and comments.
func (v Value) Digest() uint64 {
	digest := maphash.String(digestSeed, v.node.Value)
	for _, child := range v.node.Content {
		digest = maphash.Comparable(digestSeed, [2]uint64{digest, v.at(child).Digest()})
	}
	return digest
}

package yamldoc

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// Value is a part of a document. The zero Value stands for a field that is
// absent, and reads as empty without an error.
type Value struct {
	node *yaml.Node
	file string
	errs *Errors
	// lastWins is set by [Value.LastWins].
	lastWins bool
}

// Pair is one entry of a mapping.
type Pair struct {
	Name       string
	Key, Value Value
	// Replaces is the line of an earlier entry with the same name, or 0. See [Value.LastWins].
	Replaces int
}

// LastWins returns the value for a format in which a repeated key is no mistake, but replaces the earlier one.
func (v Value) LastWins() Value {
	v.lastWins = true
	return v
}

// Untag makes the scalars that have a tag, in the value and below it, plain text.
func (v Value) Untag(tag string) {
	if v.IsScalar() && v.node.Tag == tag {
		v.node.Tag = "!!str"
	}
	for _, child := range v.node.Content {
		v.at(child).Untag(tag)
	}
}

func (v Value) at(node *yaml.Node) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	v.node = node
	return v
}

// Exists reports whether the field was written at all.
func (v Value) Exists() bool { return v.node != nil }

// IsNull reports whether the field is absent or has nothing in it.
func (v Value) IsNull() bool { return v.node == nil || v.IsScalar() && v.node.Tag == "!!null" }

// IsScalar reports whether the value is a single word or text.
func (v Value) IsScalar() bool { return v.node != nil && v.node.Kind == yaml.ScalarNode }

// IsList reports whether the value is a sequence.
func (v Value) IsList() bool { return v.node != nil && v.node.Kind == yaml.SequenceNode }

// IsMap reports whether the value is a mapping.
func (v Value) IsMap() bool { return v.node != nil && v.node.Kind == yaml.MappingNode }

// IsLiteralBlock reports whether the value is a | block, whose lines are the file's own.
func (v Value) IsLiteralBlock() bool { return v.IsScalar() && v.node.Style&yaml.LiteralStyle != 0 }

// IsUnquoted reports whether the value is a scalar with no quotes round it.
func (v Value) IsUnquoted() bool { return v.IsScalar() && v.node.Style == 0 }

// Tag returns the value's YAML tag, such as !vault.
func (v Value) Tag() string {
	if v.node == nil {
		return ""
	}
	return v.node.Tag
}

// Line returns the line that the value starts on.
func (v Value) Line() int { return v.node.Line }

// FileAndLine returns FILE:LINE.
func (v Value) FileAndLine() string {
	return strings.TrimSuffix(fmt.Sprintf("%s:%d", v.file, v.node.Line), ":0")
}

// Position returns an Error with no message, at this value.
func (v Value) Position() Error { return Error{File: v.file, Line: v.node.Line, Column: v.node.Column} }

// Or returns v if it exists, and otherwise the fallback.
func (v Value) Or(fallback Value) Value {
	if v.Exists() {
		return v
	}
	return fallback
}

// Errorf records a mistake at this value, which must exist.
func (v Value) Errorf(format string, args ...any) {
	if strings.Contains(v.node.Value, "${") && !strings.Contains(format, "template") {
		format += " (" + PlaceholderMessage + ")"
	}
	v.errs.Add(v.file, v.node.Line, v.node.Column, format, args...)
}

// Sound runs read, and reports whether it recorded no mistake.
func (v Value) Sound(read func()) bool {
	before := len(*v.errs)
	read()
	return len(*v.errs) == before
}

// Relocate makes a value that was parsed out of a line of another file report
// that line, and its mistakes to errs.
func (v Value) Relocate(line int, errs *Errors) Value {
	var move func(*yaml.Node)
	move = func(node *yaml.Node) {
		node.Line, node.Column = line, 0
		for _, child := range node.Content {
			move(child)
		}
	}
	move(v.node)
	v.errs = errs
	return v
}

func (v Value) expected(what string) {
	found := "a list"
	switch {
	case v.IsMap():
		found = "a mapping"
	case v.IsNull():
		found = "nothing"
	case v.IsScalar():
		found = plaintext.Quote(v.node.Value) + plaintext.PasteHint(v.node.Value)
	}
	v.Errorf("expected %s, found %s", what, found)
}

// Text returns a scalar exactly as it was typed, and "" for a null.
func (v Value) Text() string {
	switch {
	case v.IsNull():
		return ""
	case !v.IsScalar():
		v.expected("a single value")
		return ""
	case !strings.HasPrefix(v.node.Tag, "!!"):
		v.Errorf("%s is read as a YAML tag; put the value in quotes", plaintext.Quote(v.node.Tag))
		return ""
	default:
		return v.node.Value
	}
}

// Bool reads true or false, in any spelling that YAML has had for them.
func (v Value) Bool() bool {
	if !v.Exists() {
		return false
	}
	switch strings.ToLower(v.node.Value) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		v.expected("true or false")
	}
	return false
}

// OneOf reads one of the choices in any letter case. An absent field is the first.
func (v Value) OneOf(choices ...string) string {
	if !v.Exists() {
		return choices[0]
	}
	text := strings.TrimSpace(v.Text())
	for _, choice := range choices {
		if strings.EqualFold(text, choice) {
			return choice
		}
	}
	v.Errorf("unknown value %s%s; %s", plaintext.Quote(text), plaintext.PasteHint(text), plaintext.Hint(text, choices))
	return choices[0]
}

// List returns the items of a sequence.
func (v Value) List() []Value {
	if !v.IsList() {
		if !v.IsNull() {
			v.expected("a list")
		}
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, item := range v.node.Content {
		items[i] = v.at(item)
	}
	return items
}

// Items is List, but takes a lone scalar for a list of one.
func (v Value) Items() []Value {
	if v.IsScalar() && !v.IsNull() {
		return []Value{v}
	}
	return v.List()
}

const invisible = "\u00a0\u200b\ufeff"

// Pairs returns the entries of a mapping with its << keys merged in. A
// repeated key is a mistake.
func (v Value) Pairs() []Pair {
	if !v.IsMap() {
		if !v.IsNull() {
			v.expected("a mapping")
		}
		return nil
	}
	var pairs, merged []Pair
	seen := make(map[string]int, len(v.node.Content)/2)
	for entry := range slices.Chunk(v.node.Content, 2) {
		key, value := v.at(entry[0]), v.at(entry[1])
		if key.Tag() == "!!merge" {
			merged = append(merged, value.merged()...)
			continue
		}
		name := key.node.Value
		switch earlier, repeated := seen[name]; {
		case !key.IsScalar():
			key.expected("a field name")
		case strings.ContainsAny(name, invisible):
			// In a format whose unknown fields are passed over, this one would be lost.
			key.Errorf("field %s holds a no-break space or another invisible character; retype it",
				plaintext.Quote(name))
		case repeated && v.lastWins:
			pairs[earlier] = Pair{Name: name, Key: key, Value: value, Replaces: pairs[earlier].Key.Line()}
		case repeated:
			key.Errorf("repeated field %s; it is already on line %d", plaintext.Quote(name), pairs[earlier].Key.Line())
		default:
			seen[name] = len(pairs)
			pairs = append(pairs, Pair{Name: name, Key: key, Value: value})
		}
	}
	for _, pair := range merged {
		if _, overridden := seen[pair.Name]; !overridden {
			seen[pair.Name] = len(pairs)
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

func (v Value) merged() []Pair {
	if !v.IsList() {
		return v.Pairs()
	}
	var pairs []Pair
	for _, item := range v.List() {
		pairs = append(pairs, item.Pairs()...)
	}
	return pairs
}

// Fields reads a mapping strictly: a key that is not known is a mistake.
func (v Value) Fields(known ...string) map[string]Value {
	fields := map[string]Value{}
	for _, pair := range v.Pairs() {
		if slices.Contains(known, pair.Name) {
			fields[pair.Name] = pair.Value
		} else {
			pair.Key.Errorf("unknown field %s%s; %s",
				plaintext.Quote(pair.Name), plaintext.PasteHint(pair.Name), plaintext.Hint(pair.Name, known))
		}
	}
	return fields
}

// Get follows a path through mappings of somebody else's format, whose other
// fields are none of our business.
func (v Value) Get(path ...string) Value {
	for _, name := range path {
		pairs := v.Pairs()
		i := slices.IndexFunc(pairs, func(pair Pair) bool { return pair.Name == name })
		if i < 0 {
			return Value{}
		}
		v = pairs[i].Value
	}
	return v
}

// FromData wraps decoded JSON, so that data from the API server is read by the
// same code as data from a file.
func FromData(data any, errs *Errors) Value {
	var node yaml.Node
	if err := node.Encode(data); err != nil {
		errs.Add("", 0, 0, "%v", err)
		return Value{}
	}
	return Value{errs: errs}.at(&node).Relocate(0, errs)
}

// Source returns the value as YAML, whatever is in it.
func (v Value) Source() string {
	text, _ := yaml.Marshal(v.node) // What has been parsed can be written.
	return string(text)
}

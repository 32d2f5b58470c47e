package policy

import (
	_ "embed"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Behavior is one or more fields of a rule that belong together, such as for and clearAfter. Each has a package
// of its own under policy/behavior. To act on a node, it also implements some of the planner's interfaces.
type Behavior interface {
	// Name ends the keys of the behavior's records in a ledger, so it must never change.
	Name() string
	// Schema is a JSON object that maps the name of each field to its JSON Schema.
	Schema() string
	// Read is called for every rule. It reads the fields, reports mistakes, and fills in the rule's [Terms].
	Read(*Draft)
}

// Language is the behaviors that a rule can have. Each is read after those before it, and so sees their Terms.
type Language []Behavior

// Draft is a rule that is being read. Its selection, marks and protection are complete.
type Draft struct {
	*Rule
	Fields map[string]yamldoc.Value
	// Grant is nil unless the rule is a team's, and has to keep within that team's grant.
	Grant *Team

	team   string
	checks []func()
}

// Keep stores a pointer to what a behavior has read, for [SettingsOf].
func (d *Draft) Keep(settings any) { d.settings = append(d.settings, settings) }

// SettingsOf returns the value of this type that a behavior has kept for the rule, or nil.
func SettingsOf[T any](r *Rule) *T {
	for _, kept := range r.settings {
		if settings, ok := kept.(*T); ok {
			return settings
		}
	}
	return nil
}

// Check runs a check once the rule has been read with no mistake. One unread taint could make a field look useless.
func (d *Draft) Check(check func()) { d.checks = append(d.checks, check) }

// OnlyNewNodes is the commonest reason why a field is useless.
const OnlyNewNodes = "it gives running nodes no taint"

// Useless reports a field, if the rule has it, as one that can have no effect.
func (d *Draft) Useless(field, because string) {
	if v := d.Fields[field]; v.Exists() {
		d.Check(func() { v.Errorf("%s has no effect on %s, because %s", field, d.Clause, because) })
	}
}

// ReadWhen reads the CEL condition under a field's key "when". It returns nil if there is none.
func (d *Draft) ReadWhen(field string, v yamldoc.Value) *when.Condition {
	condition := readCondition(v, d.team)
	if condition != nil {
		d.Whens = append(d.Whens, NamedWhen{field + ".when", condition})
		d.Reads.Add(condition.Reads)
		d.Grant.checkWhen(condition, v)
	}
	return condition
}

// FieldNames returns, in order, the fields that a [Behavior.Schema] or a part of one describes.
func FieldNames(properties string) (names []string) {
	// Malformed text gives too few names. Making the Schema then fails, and so does its test.
	d := jsontext.NewDecoder(strings.NewReader(properties))
	for _, err := d.ReadToken(); err == nil && d.PeekKind() == '"'; err = d.SkipValue() {
		name, _ := d.ReadToken()
		names = append(names, name.String())
	}
	return names
}

func (l Language) fieldNames() (names []string) {
	for _, b := range l {
		names = append(names, FieldNames(b.Schema())...)
	}
	return names
}

// coreSchema describes all but the behaviors' fields, which go where it has the property "behaviors".
//
//go:embed core.schema.json
var coreSchema string

// Schema returns a JSON Schema of one policy document, for editors. It knows the
// fields and their shapes; only [Language.Parse] says whether a policy is valid.
func (l Language) Schema() (string, error) {
	var properties strings.Builder
	for _, b := range l {
		properties.WriteString("," + strings.TrimSuffix(strings.TrimPrefix(b.Schema(), "{"), "}"))
	}
	text := jsontext.Value(strings.Replace(coreSchema, `, "behaviors": {}`, properties.String(), 1))
	err := text.Indent(jsontext.WithIndent("  "))
	return text.String(), err
}

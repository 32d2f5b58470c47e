// Package importers writes the policies that its subpackages translate from
// other systems' files.
package importers

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Document is a policy in the making.
type Document struct {
	Classes map[string]Class `yaml:"classes,omitempty"`
	Rules   []Rule           `yaml:"rules"`
	// Authoritative is nil to leave undeclared taints alone.
	Authoritative *Selection `yaml:"authoritative,omitempty"`
	// Notes become comments at the top.
	Notes []string `yaml:"-"`
	// Warnings do too, and are about input that may not do what its author meant.
	Warnings []string `yaml:"-"`
}

// Cautions returns all that a user must not miss.
func (d *Document) Cautions() []string {
	all := slices.Compact(slices.Sorted(slices.Values(d.Warnings)))
	if len(d.Rules) == 0 {
		all = append(all, "no node has taints to import; applied alone, this policy retires every rule")
	}
	return all
}

// Class holds taints that rules share.
type Class struct {
	Taints Taints `yaml:"taints"`
}

// Selection says which nodes.
type Selection struct {
	NodeSelector string `yaml:"nodeSelector,omitempty"`
	NodeNames    Names  `yaml:"nodeNames,omitempty"`
	AllNodes     bool   `yaml:"allNodes,omitempty"`
	When         string `yaml:"when,omitempty"`
}

// Rule is one rule. Add names it and makes it adopt.
type Rule struct {
	Name      string `yaml:"name"`
	Selection `yaml:",inline"`
	Class     string `yaml:"class,omitempty"`
	Taints    Taints `yaml:"taints,omitempty"`
	Existing  string `yaml:"existing"`
}

// Names are written on one line while they fit on one.
type Names []string

// MarshalYAML implements yaml.Marshaler.
func (n Names) MarshalYAML() (any, error) {
	var node yaml.Node
	err := node.Encode([]string(n))
	if len(strings.Join(n, ", ")) <= 80 {
		node.Style = yaml.FlowStyle
	}
	return &node, err
}

// Taints are written as kubectl writes them, unless they have a propagation.
type Taints []taint.Declared

// MarshalYAML implements yaml.Marshaler.
func (all Taints) MarshalYAML() (any, error) {
	items := make([]any, len(all))
	for i, t := range all {
		if items[i] = taint.Text(t.Taint); !t.Once {
			continue
		}
		node := &yaml.Node{}
		if err := node.Encode(struct {
			Key         string
			Value       string `yaml:",omitempty"`
			Effect      string
			Propagation string
		}{t.Key, t.Value, string(t.Effect), "OnInitialization"}); err != nil {
			return nil, err
		}
		node.Style, items[i] = yaml.FlowStyle, node
	}
	return items, nil
}

// Key is the same for two lists of the same taints, in any order.
func (all Taints) Key() string {
	texts := make([]string, len(all))
	for i, t := range all {
		texts[i] = fmt.Sprint(taint.Text(t.Taint), t.Once)
	}
	slices.Sort(texts)
	return strings.Join(texts, ",")
}

// Add appends a rule under a name that no other has. The taints are already on
// the nodes, so the rule adopts them: deleting it later removes them.
func (d *Document) Add(r Rule) {
	base := plaintext.Clip(plaintext.Line(r.Name), 200)
	r.Name, r.Existing = base, "Adopt"
	for n := 2; r.Name == "authoritative" || slices.ContainsFunc(d.Rules, func(other Rule) bool { return other.Name == r.Name }); n++ {
		r.Name = fmt.Sprintf("%s-%d", base, n)
	}
	d.Rules = append(d.Rules, r)
}

var taintsField = regexp.MustCompile(`(?i)^(startup)?taints?$`)

// Stray calls found for each list of taints in an object's spec that is not at
// one of the expected dotted paths, so that none is dropped without a word.
func Stray(object yamldoc.Value, expected []string, found func(at yamldoc.Value, path string)) {
	var walk func(v yamldoc.Value, path string)
	walk = func(v yamldoc.Value, path string) {
		if v.IsList() {
			for _, item := range v.List() {
				walk(item, path)
			}
		} else if v.IsMap() {
			for _, pair := range v.Pairs() {
				if below := path + "." + pair.Name; !taintsField.MatchString(pair.Name) {
					walk(pair.Value, below)
				} else if pair.Value.IsList() && len(pair.Value.List()) > 0 && !slices.Contains(expected, below) {
					found(pair.Key, below)
				}
			}
		}
	}
	walk(object.Get("spec"), "spec")
}

// YAML writes the policy, having checked that it is valid.
func (d *Document) YAML() ([]byte, error) {
	var out bytes.Buffer
	for _, note := range slices.Concat(d.Notes, d.Cautions()) {
		out.WriteString("# " + plaintext.Line(note) + "\n")
	}
	out.WriteString("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n")
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(d); err != nil {
		return nil, err
	}
	if _, err := policy.Parse(map[string][]byte{"the imported policy": out.Bytes()}); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

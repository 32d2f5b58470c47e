package importers

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// These types hold the fields of a policy that importers write.

// Class holds what rules share.
type Class struct {
	Taints Taints `yaml:"taints,omitempty"`
}

// Selection says which nodes a rule or authoritative applies to.
type Selection struct {
	// NodeSelector is as kubectl -l takes it.
	NodeSelector string `yaml:"nodeSelector,omitempty"`
	NodeNames    List   `yaml:"nodeNames,omitempty"`
	AllNodes     bool   `yaml:"allNodes,omitempty"`
	When         string `yaml:"when,omitempty"`
	Mode         string `yaml:"mode,omitempty"`
}

// Rule keeps taints on the nodes that it selects.
type Rule struct {
	Name      string `yaml:"name"`
	Selection `yaml:",inline"`
	ClassName string `yaml:"class,omitempty"`
	Class     `yaml:",inline"`
	Existing  string `yaml:"existing,omitempty"`
}

// List is written on one line while it fits on one.
type List []string

// MarshalYAML implements yaml.Marshaler.
func (l List) MarshalYAML() (any, error) {
	var node yaml.Node
	err := node.Encode([]string(l))
	if len(strings.Join(l, ", ")) <= 80 {
		node.Style = yaml.FlowStyle
	}
	return &node, err
}

// describe says in words which nodes it selects.
func (s Selection) describe() string {
	switch {
	case s.NodeNames != nil:
		return plaintext.Some(s.NodeNames, 8)
	case s.NodeSelector != "":
		return "every node with " + s.NodeSelector
	case s.When != "":
		return "every node that its when selects"
	default:
		return "every node"
	}
}

package policy

import (
	"bytes"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/internal/language"
)

// Document is one policy document, for a program that writes policies. Its fields
// are those of docs/policy.md, and one that is left empty has its default.
// [Document.YAML] gives the text that [Parse] reads.
type Document struct {
	Mode             string           `yaml:"mode,omitempty"`
	Allow            *Actors          `yaml:"allow,omitempty"`
	EvictionInterval string           `yaml:"evictionInterval,omitempty"`
	Paused           bool             `yaml:"paused,omitempty"`
	ConfirmAbove     string           `yaml:"confirmAbove,omitempty"`
	Classes          map[string]Class `yaml:"classes,omitempty"`
	Rules            []Rule           `yaml:"rules"`
	Guards           []Guard          `yaml:"guards,omitempty"`
	Authoritative    *Authoritative   `yaml:"authoritative,omitempty"`
}

// Actors says who is allowed. A service account is NAMESPACE/NAME.
type Actors struct {
	Users           List `yaml:"users,omitempty"`
	Groups          List `yaml:"groups,omitempty"`
	ServiceAccounts List `yaml:"serviceAccounts,omitempty"`
}

// Class holds what rules share. In a [Rule], a field that is set replaces its class's.
type Class struct {
	Taints      []Taint           `yaml:"taints,omitempty"`
	Labels      map[string]string `yaml:"labels,omitempty"`
	Protected   *bool             `yaml:"protected,omitempty"`
	Allow       *Actors           `yaml:"allow,omitempty"`
	ToleratedBy *ToleratedBy      `yaml:"toleratedBy,omitempty"`
}

// ToleratedBy says which namespaces may tolerate a rule's taints.
type ToleratedBy struct {
	Namespaces        List   `yaml:"namespaces"`
	NamespaceSelector string `yaml:"namespaceSelector,omitempty"`
	Mode              string `yaml:"mode,omitempty"`
}

// Taint is a corev1.Taint that a rule declares. Its field Once is propagation: OnInitialization.
type Taint = taint.Declared

// Selection says which nodes a rule, a guard or authoritative applies to, and in which mode.
type Selection struct {
	// NodeSelector is as kubectl -l takes it.
	NodeSelector string      `yaml:"nodeSelector,omitempty"`
	NodeNames    List        `yaml:"nodeNames,omitempty"`
	AllNodes     bool        `yaml:"allNodes,omitempty"`
	When         string      `yaml:"when,omitempty"`
	Source       *SourceSpec `yaml:"source,omitempty"`
	Mode         string      `yaml:"mode,omitempty"`
}

// SourceSpec is a [Source] as a document has it.
type SourceSpec struct {
	APIVersion       string     `yaml:"apiVersion"`
	Kind             string     `yaml:"kind"`
	Namespace        string     `yaml:"namespace,omitempty"`
	Selector         string     `yaml:"selector,omitempty"`
	KubeconfigSecret *SecretKey `yaml:"kubeconfigSecret,omitempty"`
	NodeNameFrom     string     `yaml:"nodeNameFrom,omitempty"`
	ProviderIDFrom   string     `yaml:"providerIDFrom,omitempty"`
	TaintsFrom       string     `yaml:"taintsFrom,omitempty"`
	LabelsFrom       string     `yaml:"labelsFrom,omitempty"`
}

// SecretKey names a Secret and, optionally, one of its keys.
type SecretKey struct {
	Name string `yaml:"name"`
	Key  string `yaml:"key,omitempty"`
}

// Rule keeps taints and labels on the nodes that it selects.
type Rule struct {
	Name             string `yaml:"name"`
	Description      string `yaml:"description,omitempty"`
	Selection        `yaml:",inline"`
	ClassName        string `yaml:"class,omitempty"`
	Class            `yaml:",inline"`
	Existing         string `yaml:"existing,omitempty"`
	ReleaseFor       string `yaml:"releaseFor,omitempty"`
	MaxEvictingNodes string `yaml:"maxEvictingNodes,omitempty"`
	MaxNodes         string `yaml:"maxNodes,omitempty"`
	For              string `yaml:"for,omitempty"`
	ClearAfter       string `yaml:"clearAfter,omitempty"`
	Until            *Until `yaml:"until,omitempty"`
	Drain            *Drain `yaml:"drain,omitempty"`
}

// Until says when a rule's taints come off a new node. A DaemonSet is NAMESPACE/NAME.
type Until struct {
	DaemonSets List   `yaml:"daemonSets,omitempty"`
	CSIDrivers List   `yaml:"csiDrivers,omitempty"`
	When       string `yaml:"when,omitempty"`
	Timeout    string `yaml:"timeout,omitempty"`
	OnTimeout  string `yaml:"onTimeout,omitempty"`
	Again      string `yaml:"again,omitempty"`
}

// Drain has a node's pods evicted within their budgets before it gets NoExecute.
type Drain struct {
	Timeout   string `yaml:"timeout,omitempty"`
	OnTimeout string `yaml:"onTimeout,omitempty"`
}

// Guard protects taints that others set. Each of its Taints is KEY or KEY:EFFECT, where * matches any text.
type Guard struct {
	Name        string `yaml:"name"`
	Description string `yaml:"description,omitempty"`
	Selection   `yaml:",inline"`
	Taints      List    `yaml:"taints"`
	Restrict    List    `yaml:"restrict,omitempty"`
	Allow       *Actors `yaml:"allow,omitempty"`
}

// Authoritative removes the taints that no rule declares.
type Authoritative struct {
	Selection `yaml:",inline"`
	Keep      List `yaml:"keep,omitempty"`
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

// YAML writes the document. It does not check it: [Parse] does.
func (d Document) YAML() ([]byte, error) {
	out := bytes.NewBuffer(fmt.Appendf(nil, "apiVersion: %s\nkind: %s\n", language.APIVersion, language.DocumentKind))
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(d); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

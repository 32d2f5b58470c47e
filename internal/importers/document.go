// Package importers translates Cluster API's and Karpenter's manifests, and
// the taints that nodes have today, into policies.
package importers

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// Document is a policy in the making.
type Document struct {
	Classes       map[string]Class `yaml:"classes,omitempty"`
	Rules         []Rule           `yaml:"rules"`
	Authoritative *Selection       `yaml:"authoritative,omitempty"`

	// Notes become comments at the top.
	Notes []string `yaml:"-"`
	// Warnings do too, and are about input that may not do what its author meant.
	Warnings []string `yaml:"-"`
	// Seen says which nodes were read, so that the rules are known to change nothing there.
	Seen Seen `yaml:"-"`

	// read holds the position of each list of taints that has been read.
	read sets.Set[yamldoc.Error]
}

// Seen is how much an import knows of the running nodes.
type Seen int

// The values of Seen.
const (
	NoNodes Seen = iota
	// SomeNodes includes those that the rules name.
	SomeNodes
	AllNodes
)

// Reach says on which running nodes the policy may change taints.
func (d *Document) Reach() (lines []string) {
	for _, r := range d.Rules {
		var kept []string
		for _, t := range slices.Concat(r.Taints, d.Classes[r.ClassName].Taints) {
			if !t.Once {
				kept = append(kept, taint.Text(t.Taint))
			}
		}
		checked := d.Seen == AllNodes || d.Seen == SomeNodes && r.NodeNames != nil
		if len(kept) > 0 && r.Mode != "Warn" && !checked {
			lines = append(lines, fmt.Sprintf("rule %q gives %s to %s, also where it is missing now",
				r.Name, plaintext.Some(kept, 3), r.describe()))
		}
	}
	if d.Authoritative != nil {
		lines = append(lines, "authoritative removes other taints from "+d.Authoritative.describe())
	}
	if lines == nil {
		return nil
	}
	unread := map[Seen]string{
		NoNodes: "the nodes were not read", SomeNodes: "the cluster may have nodes that the file lacks",
	}[d.Seen]
	return append(lines, unread+", so see what would change with \"taintkeeper plan -f FILE\" first")
}

// Cautions returns all that a user must not miss.
func (d *Document) Cautions() []string {
	all := slices.Compact(slices.Sorted(slices.Values(d.Warnings)))
	if len(d.Rules) == 0 {
		all = append(all, "no node has taints to import; applied alone, this policy ends every rule")
	}
	return all
}

// Warnf adds a warning.
func (d *Document) Warnf(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

// LeaveTo notes that a taint is another system's, and is not imported.
func (d *Document) LeaveTo(owner string, t corev1.Taint) {
	note := fmt.Sprintf("Left to %s: %s", owner, taint.IDOf(t))
	if i, noted := slices.BinarySearch(d.Notes, note); !noted {
		d.Notes = slices.Insert(d.Notes, i, note)
	}
}

// ReadTaints reads another system's list, and leaves out what a policy cannot declare.
func (d *Document) ReadTaints(list yamldoc.Value) Taints {
	if list.Exists() {
		if d.read == nil {
			d.read = sets.New[yamldoc.Error]()
		}
		d.read.Insert(list.Position())
	}
	return policy.ReadTaintsOf(list, func(t corev1.Taint) { d.LeaveTo(taint.Owner(t.Key), t) })
}

// Taints is a list that rules can be grouped by.
type Taints []policy.DeclaredTaint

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
	for n := 2; slices.ContainsFunc(d.Rules, func(other Rule) bool { return other.Name == r.Name }); n++ {
		r.Name = fmt.Sprintf("%s-%d", base, n)
	}
	d.Rules = append(d.Rules, r)
}

// YAML writes the policy, having checked that it is valid.
func (d *Document) YAML() ([]byte, error) {
	var out bytes.Buffer
	for _, note := range slices.Concat(d.Notes, d.Cautions()) {
		out.WriteString("# " + plaintext.Line(note) + "\n")
	}
	fmt.Fprintf(&out, "apiVersion: %s\nkind: %s\n", policy.APIVersion, policy.DocumentKind)
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(d); err != nil {
		return nil, err
	}
	if _, err := behavior.Language.Parse(map[string][]byte{"the imported policy": out.Bytes()}); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

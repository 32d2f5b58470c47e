package policy

import (
	"errors"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Selection says which nodes a clause applies to. Every part that is set must hold.
type Selection struct {
	Selector labels.Requirements
	Names    []string
	// Within is nil, or a second list of patterns that the name must match.
	Within []string
	When   *when.Condition
	Source *Source
}

// Part is one part of a Selection.
type Part int

// The parts, in the order in which they are tested.
const (
	NoPart Part = iota
	PartLabels
	PartName
	PartSource
	PartWhen
	// PartBehavior is no part of the selection. One of the rule's behaviors has put the rule off.
	PartBehavior
)

// Subject is a node, with all that testing a selection on it takes.
type Subject struct {
	Node *corev1.Node
	// Labels stand in for the node's own in a nodeSelector.
	Labels labels.Set
	// Sources may be nil, which leaves every selection that has a source unknown.
	Sources Sources
	// Whens evaluates conditions on Node, within the budget of the write.
	Whens *when.Evaluator
}

// Verdict is the result of testing a selection.
type Verdict struct {
	// Failed is the part that rules the node out, if any does.
	Failed Part
	// Reason says why, for PartBehavior.
	Reason string
	// Unknown is why a part could not be tested, when no other rules the node out.
	// The clause is then frozen on the node.
	Unknown error
	// Lingering is whether the rule only keeps what the node has, and gives it nothing. A behavior sets this.
	Lingering bool
	// Sourced is what the source's objects want on the node.
	Sourced []Want
}

// Applies reports whether the selection is known to hold.
func (v Verdict) Applies() bool { return v.Failed == NoPart && v.Unknown == nil }

// RuledOut reports whether the selection is known not to hold.
func (v Verdict) RuledOut() bool { return v.Failed != NoPart }

// Selects reports whether the node's labels and name do, whatever the other parts say.
func (v Verdict) Selects() bool { return v.Failed != PartLabels && v.Failed != PartName }

var errNoSources = errors.New("source objects are not available")

// SelectsLabels tests only the nodeSelector.
func (s *Selection) SelectsLabels(set labels.Set) bool {
	for i := range s.Selector {
		if !s.Selector[i].Matches(set) {
			return false
		}
	}
	return true
}

// Conditional reports whether the selection takes more than a node's labels and name.
func (s *Selection) Conditional() bool { return s.When != nil || s.Source != nil }

// WhenReadsMetadata reports whether the selection has a when that reads a label or an annotation.
func (s *Selection) WhenReadsMetadata() bool {
	return s.When != nil && (s.When.Labels.Any() || s.When.Annotations.Any())
}

// SelectsName tests only nodeNames.
func (s *Selection) SelectsName(name string) bool {
	return matchesName(s.Names, name) && matchesName(s.Within, name)
}

// matchesName takes nil for every name.
func matchesName(patterns []string, name string) bool {
	return patterns == nil || slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // Parse has checked the pattern.
		return matches
	})
}

// Test applies the selection to a node.
func (s *Selection) Test(subject Subject) Verdict {
	if !s.SelectsLabels(subject.Labels) {
		return Verdict{Failed: PartLabels}
	}
	if !s.SelectsName(subject.Node.Name) {
		return Verdict{Failed: PartName}
	}
	v := s.TestSource(subject)
	if s.When == nil || v.RuledOut() {
		return v
	}
	holds, err := subject.Whens.Holds(s.When)
	if err != nil {
		v.Unknown = fmt.Errorf("when: %w", err)
	} else if !holds {
		return Verdict{Failed: PartWhen}
	}
	return v
}

// TestSource is the part of Test that goes by the source. It costs no CEL.
func (s *Selection) TestSource(subject Subject) Verdict {
	if s.Source == nil {
		return Verdict{}
	}
	unknown := func(err error) Verdict { return Verdict{Unknown: fmt.Errorf("source %s: %w", s.Source.Kind, err)} }
	if subject.Sources == nil {
		return unknown(errNoSources)
	}
	objects, err := subject.Sources.Naming(*s.Source, subject.Node)
	if err != nil {
		return unknown(err)
	}
	if len(objects) == 0 {
		return Verdict{Failed: PartSource}
	}
	wants, err := wantsOf(objects)
	if err != nil {
		return unknown(err)
	}
	return Verdict{Sourced: wants}
}

package policy

import (
	"errors"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/when"
)

// selection says which nodes a rule applies to. Every part that is set must hold.
type selection struct {
	selector labels.Requirements
	names    []string
	when     *when.Condition
	source   *Source
}

// miss is the part of a selection that a node fails.
type miss int

const (
	missNone miss = iota
	missLabels
	missName
	missSource
	missWhen
)

var errNoSources = errors.New("source objects are not available")

func (s *selection) selectsLabels(set labels.Labels) bool {
	for i := range s.selector {
		if !s.selector[i].Matches(set) {
			return false
		}
	}
	return true
}

func (s *selection) selectsName(name string) bool {
	return s.names == nil || slices.ContainsFunc(s.names, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // Parse has checked the pattern.
		return matches
	})
}

// test applies the selection to a node that is taken to have the given labels.
// An error means that the answer is not known: a part that failed, with no other
// part ruling the node out.
func (s *selection) test(node *corev1.Node, set labels.Labels, sources Sources) (miss, []SourceObject, error) {
	if !s.selectsLabels(set) {
		return missLabels, nil, nil
	}
	if !s.selectsName(node.Name) {
		return missName, nil, nil
	}
	var objects []SourceObject
	var unknown error
	if s.source != nil {
		if unknown = errNoSources; sources != nil {
			objects, unknown = sources.Naming(*s.source, node)
		}
		if unknown != nil {
			unknown = fmt.Errorf("source %s: %w", s.source.Kind, unknown)
		} else if len(objects) == 0 {
			return missSource, nil, nil
		}
	}
	if s.when != nil {
		if holds, err := s.when.Holds(node); err != nil {
			unknown = fmt.Errorf("when: %w", err)
		} else if !holds {
			return missWhen, nil, nil
		}
	}
	return missNone, objects, unknown
}

// A witness holds the labels that a selector read when it matched, with nil for
// one that was absent. Kept in the ledger, it tells a relabelled node, on which
// the selector still matches the witness, from an edited selector, which does
// not. That works whatever the rule is called, and for a relabel that no
// webhook saw.
type witness map[string]*string

func (s *selection) witness(set labels.Labels) witness {
	if len(s.selector) == 0 {
		return nil
	}
	w := witness{}
	for i := range s.selector {
		key := s.selector[i].Key()
		if value, ok := set.Lookup(key); ok {
			w[key] = &value
		} else {
			w[key] = nil
		}
	}
	return w
}

// speaksFor reports whether the witness saw every label that the selector reads.
func (w witness) speaksFor(s *selection) bool {
	for i := range s.selector {
		if _, saw := w[s.selector[i].Key()]; !saw {
			return false
		}
	}
	return len(s.selector) > 0
}

// current reports whether the labels are still as the witness saw them.
func (w witness) current(set labels.Labels) bool {
	for key, saw := range w {
		if value, ok := set.Lookup(key); ok != (saw != nil) || ok && value != *saw {
			return false
		}
	}
	return true
}

func (w witness) same(other witness) bool {
	for key := range w {
		if _, ok := other[key]; !ok {
			return false
		}
	}
	return len(w) == len(other) && w.current(other)
}

func (w witness) Has(key string) bool { return w[key] != nil }

func (w witness) Get(key string) string {
	value, _ := w.Lookup(key)
	return value
}

func (w witness) Lookup(key string) (string, bool) {
	if value := w[key]; value != nil {
		return *value, true
	}
	return "", false
}

func (w witness) set() map[string]string {
	set := make(map[string]string, len(w))
	for key, value := range w {
		if value != nil {
			set[key] = *value
		}
	}
	return set
}

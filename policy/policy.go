// Package policy is taintkeeper's policy language and its one planner.
//
// [Parse] turns policy documents into a [Policy]. The Policy then answers four
// questions, all from the same steps, so that they cannot disagree:
//
//   - [Policy.Mutate]: what should this write store?
//   - [Policy.Validate]: may this write be stored?
//   - [Policy.Plan]: what is due on this node?
//   - [Policy.Explain]: why is this node as it is?
//
// The package is pure. Time and source objects come in through [World], no
// argument is changed, and a Policy is safe for concurrent use.
package policy

import (
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/when"
)

// Policy is a valid set of rules and guards.
type Policy struct {
	hash     string // empty for None
	revision uint64

	// rules holds the rules, then the guards, then authoritative.
	rules  []*rule
	byName map[string]*rule
	index  index

	allow            actors
	evictionInterval time.Duration
	paused           bool

	hasWhen  bool
	reads    when.Reads
	warnings []string
}

// World is what planning needs to know besides the policy and the node.
type World struct {
	Now time.Time
	// Sources may be nil, which freezes every rule that has a source.
	Sources Sources
}

// None returns what is in force when no valid policy has ever been seen. Unlike
// an empty policy it retires nothing: it keeps ledgers and protected taints as
// they are, and takes off the gate's taint.
func None() *Policy { return &Policy{} }

// Hash identifies the policy's text. It is empty for [None].
func (p *Policy) Hash() string { return p.hash }

// AtRevision returns the policy marked with the resourceVersion of the
// ConfigMap that it came from. Ledgers record it, and a Policy never gives up a
// taint that a later revision protected. An unmarked Policy counts as the latest.
func (p *Policy) AtRevision(revision uint64) *Policy {
	marked := *p
	marked.revision = revision
	return &marked
}

// Paused reports whether backfill must stand still.
func (p *Policy) Paused() bool { return p.paused }

// EvictionInterval is the least time between two running nodes getting NoExecute.
func (p *Policy) EvictionInterval() time.Duration { return p.evictionInterval }

// EvictionLimit is the most running nodes that the rule may give NoExecute in a
// cluster of the given size. A rule that has been retired has no limit.
func (p *Policy) EvictionLimit(rule string, nodes int) int {
	r := p.byName[rule]
	if r == nil {
		return math.MaxInt
	}
	// Parse has checked the value, so there is no error.
	limit, _ := intstr.GetScaledValueFromIntOrPercent(&r.maxEvicting, nodes, true)
	return limit
}

// Names lists the rules, the guards and, if it is set, "authoritative".
func (p *Policy) Names() []string {
	all := make([]string, len(p.rules))
	for i, r := range p.rules {
		all[i] = r.name
	}
	return all
}

// Warnings describes what is valid in the policy but probably not meant.
func (p *Policy) Warnings() []string { return slices.Clone(p.warnings) }

// Reads reports whether a when expression can see a part of a node, such as
// "status" or "status.images". The planner needs no other part of the status.
func (p *Policy) Reads(path string) bool { return p.reads.Has(path) }

// Distinguishes reports whether two versions of a node differ in anything that
// the planner reads. A heartbeat does not.
func (p *Policy) Distinguishes(a, b *corev1.Node) bool {
	return a.UID != b.UID || a.Spec.ProviderID != b.Spec.ProviderID ||
		!maps.Equal(a.Labels, b.Labels) || len(editsBetween(a.Spec.Taints, b.Spec.Taints)) > 0 ||
		!sameLedger(a.Annotations, b.Annotations) || !sameAnnotation(a.Annotations, b.Annotations, names.Touch) ||
		!taint.SameClaims(a.Annotations, b.Annotations) ||
		p.reads.Differ(a, b)
}
